"""Which extra brings each package that the base install lacks."""

EXTRAS = dict.fromkeys(
    ["accelerate", "huggingface_hub", "peft", "safetensors", "tokenizers", "torch", "torchvision", "transformers"],
    "model",
) | {"datasets": "rl", "trl": "rl", "fastapi": "demo", "uvicorn": "demo", "modelscope": "modelscope"}


def install_advice(package: str) -> str:
    return f'in formula-kit\'s folder, run: pip install ".[{EXTRAS[package]}]"'

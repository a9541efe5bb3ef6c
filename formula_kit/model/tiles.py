"""How many tiles a model cuts an image into, and how large they are."""

from typing import Any

import torch

from formula_kit.errors import FormulaKitError


def limit_tiles(image_processor: Any, max_tiles: int) -> None:
    if hasattr(image_processor, "max_patches"):
        image_processor.max_patches = max_tiles
        image_processor.min_patches = min(image_processor.min_patches, max_tiles)
    elif hasattr(image_processor, "max_image_size"):
        # Idefics3 scales the longer side to `size`, then cuts it into tiles of `max_image_size`.
        side = int(max_tiles**0.5) * image_processor.max_image_size["longest_edge"]
        image_processor.size["longest_edge"] = side
        image_processor.do_image_splitting = max_tiles >= 4
    else:
        raise FormulaKitError(f"{type(image_processor).__name__} has no tile budget to set")


def resize_tiles(network: Any, processor: Any, side: int) -> None:
    """Give an InternVL tiles of `side` pixels. Patches keep their size, and their positions are interpolated."""
    config = network.config
    if config.model_type != "internvl":
        raise FormulaKitError(f"only InternVL's tiles can be resized, not those of {config.model_type}")
    patch = config.vision_config.patch_size[0]
    token = round(patch / config.downsample_ratio)
    if side % token:
        raise FormulaKitError(f"tile must be a multiple of {token}, the pixels that one of this model's tokens spans")
    embeddings = network.base_model.vision_tower.embeddings
    if (table := embeddings.position_embeddings) is not None:  # 1 × (class token + patches) × width
        before, after = config.vision_config.image_size[0] // patch, side // patch
        grid = table[:, 1:].mT.unflatten(2, (before, before))
        grid = torch.nn.functional.interpolate(grid, (after, after), mode="bicubic", align_corners=True)
        embeddings.position_embeddings = torch.nn.Parameter(torch.cat([table[:, :1], grid.flatten(2).mT], 1))
    config.vision_config.image_size = embeddings.image_size = embeddings.patch_embeddings.image_size = (side, side)
    config.image_seq_length = processor.image_seq_length = (side // token) ** 2
    for part in (processor.image_processor, processor.video_processor):
        part.size["height"] = part.size["width"] = side

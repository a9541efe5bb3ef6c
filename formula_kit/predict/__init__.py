"""Read images of formulas, with a local model or a server. Importing this needs no PyTorch."""

from formula_kit.predict.dataset import Summary, predict_dataset
from formula_kit.predict.prediction import Prediction
from formula_kit.predict.reply import extract_latex
from formula_kit.predict.samples import predict_image, predict_samples, read_formula
from formula_kit.predict.settings import Checkpoint, Decoding, Endpoint

__all__ = [
    "Checkpoint",
    "Decoding",
    "Endpoint",
    "Prediction",
    "Summary",
    "extract_latex",
    "predict_dataset",
    "predict_image",
    "predict_samples",
    "read_formula",
]

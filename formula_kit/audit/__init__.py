"""Find the labels that don't show what their images show. PyTorch is optional."""

from formula_kit.audit.dataset import audit_dataset
from formula_kit.audit.finding import Audit, Finding, ShiftedRows
from formula_kit.audit.samples import audit_samples, find_certainly_wrong

__all__ = ["Audit", "Finding", "ShiftedRows", "audit_dataset", "audit_samples", "find_certainly_wrong"]

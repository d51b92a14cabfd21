"""What-if studies for scripts and notebooks. Tables go into pandas or Polars as they are."""

from shunter.model.errors import InputError
from shunter.study.comparison import Comparison, compare
from shunter.study.options import Options
from shunter.study.purchase.hardware import Offer
from shunter.study.purchase.plan import Plan, plan
from shunter.study.tables import Table

__all__ = ["Comparison", "InputError", "Offer", "Options", "Plan", "Table", "compare", "plan"]

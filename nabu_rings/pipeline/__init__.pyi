from .nabu.adapter import use_in_nabu as use_in_nabu
from .stage import RingsStage as RingsStage

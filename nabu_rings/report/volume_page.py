from .page import save_report as save_volume_report  # noqa: F401

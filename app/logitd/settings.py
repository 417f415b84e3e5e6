"""The service's settings, read from LOGITD_* environment variables."""

from pathlib import Path

from pydantic import Field, PositiveFloat, PositiveInt
from pydantic_settings import BaseSettings, SettingsConfigDict


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="LOGITD_", env_ignore_empty=True, str_strip_whitespace=True)

    models_dir: Path = Path("models")
    api_key: str | None = None
    predict_key: str | None = None
    max_upload_mb: PositiveFloat = 2048
    max_response_mb: float | None = Field(None, ge=32, le=1e9)  # the serving process does not check smaller responses
    upload_timeout_s: PositiveFloat = 30
    job_timeout_s: PositiveFloat = 3600
    max_queue: PositiveInt = 100
    max_fits: PositiveInt = 2
    table_memory_mb: PositiveFloat | None = None
    data_roots: str = ""
    dask_address: str | None = None

    @property
    def data_root_list(self) -> list[str]:
        """The entries of the comma-separated `data_roots`."""
        return [root.strip() for root in self.data_roots.split(",") if root.strip()]

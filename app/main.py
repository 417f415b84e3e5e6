"""The ASGI entry point of a checkout: `uvicorn app.main:app`. It is not part of the wheel."""

from logitd import create_app

app = create_app()

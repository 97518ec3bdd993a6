"""What all of the kit's requests have in common."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from jupyter_server.base.handlers import APIHandler
from tornado import web
from tornado.ioloop import IOLoop

from pydriver.errors import DriverError


class Handler(APIHandler):
    """Only the server's user is answered. A subclass's `get` or `post` returns `self.answer(...)`."""

    async def prepare(self) -> None:  # type: ignore[override]
        await super().prepare()
        if not self.current_user:
            raise web.HTTPError(403)

    @property
    def folder(self) -> Path:
        """The student's own folder."""
        return Path(self.serverapp.root_dir)  # type: ignore[union-attr]

    def answer(self, work: Callable[[], Any]) -> Awaitable[None]:
        """Reply with what `work` returns, as JSON. It runs in a thread, so that notebooks stay alive."""

        async def reply() -> None:
            try:
                result = await IOLoop.current().run_in_executor(None, work)
            except (DriverError, OSError) as error:
                self.set_status(409)
                result = {"message": str(error)}
            self.finish(result)

        return reply()

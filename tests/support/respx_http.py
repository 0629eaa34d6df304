import httpx
import respx

from shared.net.reply import Reply
from tests.support.loopback import Call


class RespxHttp:
    """Takes the place of a pool. respx fails any call that is not a POST to the stand-in's host."""

    def __init__(self, stand_in):
        self._stand_in = stand_in
        self._router = respx.Router(assert_all_called=False)
        self._router.post(url__startswith=stand_in.url).mock(side_effect=self._answer)

    async def request(self, method, url, headers, body=None, **_):
        response = await self._router.async_handler(
            httpx.Request(method, str(url), headers=headers, content=body)
        )
        return Reply(response.status_code, response.headers, response.content)

    async def close(self):
        pass

    def _answer(self, request):
        answer = self._stand_in.answer(
            Call(request.url.raw_path.decode(), dict(request.headers), request.content)
        )
        return httpx.Response(answer.status, content=answer.content, headers=answer.headers)

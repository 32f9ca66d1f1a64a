import asyncio
import struct
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import pytest

from cli import assert_one_sentence, gazecast
from servers import until
from videos import ffmpeg

KEY = "a-cursor-key-of-some-length"


@pytest.fixture(scope="module")
def long_clip(clip, tmp_path_factory):
    path = tmp_path_factory.mktemp("live") / "long.mkv"
    short = ffmpeg(
        "-i", clip, "-vf", "scale=320:180", "-r", 10, "-frames:v", 4, path.with_stem("a")
    )
    return ffmpeg("-stream_loop", 1000, "-i", short, "-c", "copy", path)


def test_a_viewers_cursor_moves_the_map_of_an_sdk_client(
    start, visit, client, pictures, long_clip, monkeypatch
):
    monkeypatch.setenv("GAZECAST_CURSOR_KEY", KEY)
    with client.stream(cursor_key=KEY, frame_rate=10, floats=True) as stream:
        for _ in range(20):
            before = stream.predict(pictures[0])
        app = start("live", long_clip, "--steer", stream.id)
        viewer = visit(app.link, 800, 800)
        viewer.click("#play")

        def pulled_to(x, y):
            viewer.mouse.move(800 * x, 175 + 450 * y)
            viewer.wait_for_timeout(100)
            now, cell = stream.predict(pictures[0]), (int(90 * y), int(160 * x))
            return now.viewers == 1 and now.density[cell] > 3 * before.density[cell]

        until(lambda: pulled_to(0.85, 0.75))
        until(lambda: pulled_to(0.1, 0.15))
        owner = visit(app.owner_link, 400, 300)
        owner.wait_for_selector("text=Viewers steering: 1")
        viewer.close()
        until(lambda: stream.predict(pictures[0]).viewers == 0)


def test_sockets_get_only_what_they_may_and_hear_of_the_end(start, long_clip):
    app = start("live", long_clip)

    async def talk(session, key, *messages):
        kinds = set()
        async with session.ws_connect(app.link + "socket") as socket:
            await socket.send_str(key)
            for message in messages:
                await socket.send_bytes(message)
            async for message in socket:
                kinds.add(message.data[:1])
                if key and len(kinds) == 2:
                    app.process.terminate()
        return kinds, socket.close_code

    async def all_of_them():
        async with aiohttp.ClientSession() as session:
            assert await talk(session, "not the owner's key") == (set(), 4001)
            assert (await talk(session, "", b"nonsense"))[1] == 4003
            odd = [
                struct.pack("<3d", *xs) for xs in ((float("nan"),) * 3, (1e300, 0, 0), (0, 9, 9))
            ]
            viewer = asyncio.create_task(talk(session, "", *odd * 20))
            await asyncio.sleep(1)
            assert await talk(session, app.key) == ({b"V", b"M"}, 4000)
            assert await viewer == ({b"V"}, 4000)

    with ThreadPoolExecutor() as pool:  # Playwright has this thread's event loop.
        pool.submit(asyncio.run, all_of_them()).result()
    assert app.process.wait(60) == 0


def test_steering_a_stream_that_is_not_there_says_so(server, clip, monkeypatch):
    monkeypatch.setenv("GAZECAST_CURSOR_KEY", KEY)
    result = gazecast("live", clip, "--server", server.address, "--steer", "nobody")
    assert_one_sentence(result, "No running stream")

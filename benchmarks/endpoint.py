"""How much faster 16 concurrent requests are than one, against a loopback server with 200 ms of latency.

    python -m benchmarks.endpoint [ITEM_COUNT]

Each request has a line of text, with or without three seconds of synthetic audio. The server has its own
process. The time runs from the first request's arrival to the last reply. It needs two idle cores.
"""

import multiprocessing
import sys
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path

import benchtool
from benchtool.datasets.corpus import SARCASM, Clip, Corpus, Utterance
from benchtool.report.tables import format_markdown_table
from tests.clips import tone, write_clip
from tests.mock_server import serve_chat

LATENCY_SECONDS = 0.2


def prepare_corpus(directory: Path, item_count: int) -> Corpus:
    paths = [
        write_clip(directory / f"{index}.wav", tone(3, [(0, 3)], pitch=200 + index))
        for index in range(item_count)
    ]
    items = [
        Utterance(f"u{index}", f"line {index}", index % 2, clip=Clip(path))
        for index, path in enumerate(paths)
    ]
    return benchtool.prepare(Corpus("synthetic", SARCASM, items), workdir=directory / "work")


def run_server(connection: Connection) -> None:
    """Send the base URL. Answer each message with the count and duration of the requests since the last."""
    arrival_times = []

    def respond(_request: object) -> str:
        arrival_times.append(time.perf_counter())
        time.sleep(LATENCY_SECONDS)
        return "no"

    with serve_chat(respond) as server:
        connection.send(server.base_url)
        while connection.recv():
            connection.send((len(arrival_times), max(arrival_times) - min(arrival_times) + LATENCY_SECONDS))
            arrival_times.clear()


def main(item_count: int = 320) -> None:
    connection, server_connection = multiprocessing.Pipe()
    multiprocessing.Process(target=run_server, args=(server_connection,), daemon=True).start()
    base_url, rows = connection.recv(), []

    def measure_seconds(corpus: Corpus, modalities: list[str], concurrency: int) -> float:
        options = {"modalities": modalities, "settings": {"concurrency": concurrency}}
        benchtool.evaluate(corpus, "openai:mock", base_url=base_url, force=True, **options)
        connection.send(True)
        request_count, seconds = connection.recv()
        assert request_count == item_count
        return seconds

    with tempfile.TemporaryDirectory() as directory:
        corpus = prepare_corpus(Path(directory), item_count)
        for modalities in (["text"], ["text", "audio"]):
            serial, concurrent = (measure_seconds(corpus, modalities, count) for count in (1, 16))
            rows.append(
                [", ".join(modalities), *(f"{x:.1f}" for x in (serial, concurrent, serial / concurrent))]
            )
    print(format_markdown_table([f"{item_count} items", "1 at once, s", "16 at once, s", "Speed-up"], rows))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

"""Answer many threads from one model, in batches whose shapes were compiled ahead.

python examples/serve.py

Call `Batcher.submit` from the handlers of any web framework. docs/serving.md explains the choices.
"""

import queue
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

import fluidjax
from fluidjax import demo


class Batcher:
    """Joins the requests that arrive within `wait` seconds, and pads them to one of `sizes`."""

    def __init__(self, model, sizes=(1, 8), wait=0.002):
        self.model, self.sizes, self.wait = model, sorted(sizes), wait
        (self.input,) = model.inputs.values()
        for size in sizes:
            model.compile((size, *self.input.shape[1:]))
        self.requests = queue.Queue(maxsize=1024)  # when it is full, callers wait
        threading.Thread(target=self._work, daemon=True).start()

    def submit(self, instance):
        """A future of the first output for one instance."""
        instance = np.array(instance, self.input.dtype)
        if instance.shape != self.input.shape[1:]:  # here, it fails no other request
            raise ValueError(f"an instance has the shape {self.input.shape[1:]}")
        self.requests.put((instance, future := Future()))
        return future

    def _work(self):
        while True:
            taken = [each for each in self._gather() if each[1].set_running_or_notify_cancel()]
            size = next(size for size in self.sizes if size >= len(taken))
            batch = np.zeros((size, *self.input.shape[1:]), self.input.dtype)
            for row, (instance, _) in enumerate(taken):
                batch[row] = instance
            try:
                answers = self.model.run(batch)[0]
            except Exception as error:
                for _, future in taken:
                    future.set_exception(error)
            else:
                for answer, (_, future) in zip(answers, taken, strict=False):
                    future.set_result(answer)

    def _gather(self):
        yield self.requests.get()
        deadline = time.monotonic() + self.wait
        for _ in range(self.sizes[-1] - 1):
            try:
                yield self.requests.get(timeout=max(deadline - time.monotonic(), 0))
            except queue.Empty:
                return


def main():
    batcher, data = Batcher(fluidjax.load(demo.MODEL)), np.load(demo.DATA)
    compiled = fluidjax.compilation_count()
    print(f"start-up: {compiled} compiled, {fluidjax.cache_hit_count()} read from the cache")
    with ThreadPoolExecutor(16) as clients:
        answers = list(clients.map(lambda x: batcher.submit(x).result(), data["test_images"]))
    error = np.abs(answers - data["test_probabilities"]).max()
    print(f"{len(answers)} requests: {fluidjax.compilation_count() - compiled} compiled")
    print(f"the largest difference from Fluid's answers: {error:.1e}")


if __name__ == "__main__":
    main()

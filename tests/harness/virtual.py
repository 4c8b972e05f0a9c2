"""Virtual time for several processes, each with an event loop of its own that can be paused or dropped."""

import asyncio
import heapq
import itertools


class _NoSelector:
    def select(self, timeout):
        return []


class VirtualLoop(asyncio.BaseEventLoop):
    def __init__(self, world):
        super().__init__()
        self.world = world
        self.paused_until = 0.0
        self._selector = _NoSelector()
        # The real resolution is lost in rounding once the clock has run for long.
        self._clock_resolution = 1e-6
        self.set_exception_handler(lambda _, context: world.loop_errors.append(context))

    def time(self):
        return self.world.now

    def run_in_executor(self, executor, function, *arguments):
        """Inline, because a thread would make the order of events depend on the machine."""
        future = self.create_future()
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future

    def next_work(self):
        if self._ready:
            return max(self.world.now, self.paused_until)
        return max(self._scheduled[0].when(), self.paused_until) if self._scheduled else float("inf")

    def step(self):
        outer = asyncio._get_running_loop()
        asyncio._set_running_loop(self)
        try:
            self._run_once()
        finally:
            asyncio._set_running_loop(outer)

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        pass


class World:
    """`now` is in seconds. Nothing happens except inside `run_for` and `run_until`."""

    def __init__(self):
        self.now = 0.0
        self.loops = []
        self.loop_errors = []
        self._events = []
        self._order = itertools.count()

    def new_loop(self):
        self.loops.append(VirtualLoop(self))
        return self.loops[-1]

    def drop(self, loop):
        """Unwind its tasks, so that none is left for the garbage collector to complain of."""
        self.loops.remove(loop)
        loop.set_exception_handler(lambda *_: None)
        while tasks := asyncio.all_tasks(loop):
            for task in tasks:
                task.cancel()
            loop.step()
        loop.close()

    def close(self):
        for loop in list(self.loops):
            self.drop(loop)

    def after(self, seconds, action):
        heapq.heappush(self._events, (self.now + seconds, next(self._order), action))

    def run_for(self, seconds):
        self._run(self.now + seconds, lambda: False)

    def run_until(self, condition, limit=600):
        self._run(self.now + limit, condition)
        assert condition(), f"still false after {limit} virtual seconds"

    def call(self, work, loop=None):
        """Run a coroutine to its end, while the rest of the world goes on."""
        own = loop or self.new_loop()
        task = own.create_task(work)
        self.run_until(task.done, limit=86400)
        if loop is None:
            self.drop(own)
        return task.result()

    def _run(self, end, condition):
        while not condition():
            loop = min(self.loops, key=VirtualLoop.next_work, default=None)
            loop_at = loop.next_work() if loop else float("inf")
            event_at = self._events[0][0] if self._events else float("inf")
            if min(loop_at, event_at) > end:
                self.now = end
                return
            self.now = max(self.now, min(loop_at, event_at))
            if event_at < loop_at:
                heapq.heappop(self._events)[2]()
            else:
                loop.step()
                # No time passes while it has callbacks to run, so the others need not be asked again.
                while loop._ready and loop.paused_until <= self.now and not condition():
                    loop.step()


def on_virtual_time(work):
    world = World()
    try:
        return world.call(work)
    finally:
        world.close()

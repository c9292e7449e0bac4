import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fastnmt import Translator
from tests.support import run_python

LINES = [f"I have {n} {thing}." for n in range(2, 30) for thing in ("cats", "very old books")]


def test_eight_threads_share_one_translator(translator):
    jobs = [LINES[: 1 + 7 * i % len(LINES)] for i in range(32)]
    expected = translator.translate(LINES)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(translator.translate, jobs)) == [expected[: len(job)] for job in jobs]


def test_forking_twice_even_while_another_thread_translates():
    output = run_python("""if True:
        import os, threading, warnings, fastnmt
        warnings.simplefilter("ignore", DeprecationWarning)
        translator = fastnmt.Translator(threads=2)
        lines = ["I like tea."] * 60
        expected = translator.translate(lines)
        started, forked = threading.Event(), threading.Event()
        def keep_busy():
            while not forked.is_set():
                translator.translate(lines, progress=lambda _: started.set())
                started.set()
        threading.Thread(target=keep_busy).start()
        started.wait()
        child = os.fork() or os.fork()
        forked.set()
        same = translator.translate(lines) == expected
        os.write(1, b"%d" % (same and translator.translate(lines[0]) == expected[0]))
        if child:
            assert os.waitpid(child, 0)[1] == 0
    """)
    assert output == "111"


def test_idle_threads_sleep():
    # A virtual machine can charge a thread for time that the host took, so it has a few tries.
    output = run_python("""if True:
        import time, fastnmt
        translator = fastnmt.Translator(threads=4)
        def idles():
            translator.translate("Good night.")
            before = time.process_time()
            time.sleep(0.3)
            return time.process_time() - before < 0.003
        print(any(idles() for _ in range(10)))
    """)
    assert output.strip() == "True"


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_one_allowed_core_gives_one_thread():
    output = run_python("""if True:
        import os, fastnmt
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        print(fastnmt.Translator().engine.threads)
    """)
    assert output.strip() == "1"


def test_progress_can_cancel(translator):
    expected = translator.translate(LINES)

    def cancel(done):
        raise InterruptedError(done)

    with pytest.raises(InterruptedError) as raised:
        translator.translate(LINES * 1000, progress=cancel)
    assert 0 <= raised.value.args[0] < len(LINES) * 1000
    assert translator.translate(LINES) == expected


def cancelled_while_idle(translator):
    """Cancels during the last sentence, and says if the caller's thread had nothing to do then."""
    # Long sources go first, so the caller is held up by two, and the endless one is taken last.
    lines = ["I like green tea."] * 2 + ["I like tea."] * 5 + ["Go."]
    prefixes = ["le " * 40] * 2 + [""] * 5 + ["le " * 1000]
    clocks = []

    def cancel(done):
        if done < 5:
            time.sleep(0.1)  # Leaves the rest to the other thread.
        elif done == len(lines) - 1:
            clocks.append((time.thread_time(), time.process_time()))
        if len(clocks) == 3:
            raise InterruptedError

    try:
        translator.translate(
            lines, n_best=128, sample=True, top_k=1, prefix=prefixes, progress=cancel
        )
    except InterruptedError:
        caller, everyone = (last - first for first, _, last in zip(*clocks, strict=True))
        return caller < everyone / 4
    return False


def test_progress_can_cancel_while_only_another_thread_has_work(translator):
    if translator.engine.threads < 2:
        pytest.skip("needs two cores")
    # The scheduler can still deal the last sentence to the caller, which proves nothing. A caller
    # that stops polling once it is idle fails every attempt.
    assert any(cancelled_while_idle(Translator(threads=2)) for _ in range(20))


def test_ctrl_c_interrupts_the_engine():
    output = run_python("""if True:
        import signal, fastnmt
        translator = fastnmt.Translator()
        before = translator.translate("I like tea.")
        sources = [translator.source_tokenizer.encode("I like tea. " * 100)] * 5000
        signal.signal(signal.SIGPROF, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_PROF, 0.5)  # Of CPU time, so the search has begun.
        try:
            translator.engine.search(sources, beam_size=256)
        except KeyboardInterrupt:
            print(translator.translate("I like tea.") == before)
    """)
    assert output.strip() == "True"


def test_the_callers_denormals_are_left_alone(translator):
    translator.translate("Hello.")
    tiny = float.fromhex("0x1p-1022")
    assert tiny / 2 > 0


def test_translating_loads_no_heavy_library():
    output = run_python("""if True:
        import pathlib, sys, fastnmt, fastnmt.cli
        fastnmt.Translator().translate_text("Hello. Goodbye.")
        maps = pathlib.Path("/proc/self/maps")
        print({"torch", "numpy"} & sys.modules.keys(), maps.exists() and "omp." in maps.read_text())
    """)
    assert output.strip() == "set() False"


@pytest.mark.parametrize("imports", ["torch, fastnmt", "fastnmt, torch"])
def test_either_import_order(translator, imports):
    code = f"import {imports}; torch.eye(99) @ torch.eye(99)\n"
    code += "print(fastnmt.Translator().translate('I like tea.').log_prob)"
    assert float(run_python(code)) == translator.translate("I like tea.").log_prob

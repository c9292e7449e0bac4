"""Living in someone else's process. The checks themselves are in the C programs."""

import os
import platform
import subprocess
import sys

import pytest

from fastnmt.stored import BUILT_IN
from tests.capi.library import linux_only, need, run, unsanitized
from tests.support import load_engine, tiny_model


@pytest.mark.parametrize(
    "case",
    [
        "bad_ids",
        "null_pointers",
        "bad_files",
        "options_from_other_versions",
        "cancel_from_a_thread",
        "ctrl_c",
        "cancel_from_the_callback",
    ],
)
def test_misuse_and_cancellation(library, case):
    library.passes("misuse.c", case, BUILT_IN)


@pytest.mark.parametrize(
    "case",
    [
        "eight_threads",
        "idle",
        "floating_point",
        "signals",
        # Sanitizers lose track of a forked child's threads, enlarge frames and add threads.
        pytest.param("fork_twice", marks=unsanitized),
        pytest.param("small_stacks", marks=unsanitized),
        pytest.param("pthread_cancel_waits", marks=unsanitized),
        pytest.param("faults_stay_deliverable", marks=[linux_only, unsanitized]),
        pytest.param("one_core", marks=linux_only),
    ],
)
def test_c_hosts(library, case):
    library.passes("host.c", case, BUILT_IN)


@pytest.mark.parametrize("case", ["locale", "throwing_callback"])
def test_cpp_hosts(library, case):
    library.passes("cpp_host.cpp", case, BUILT_IN)


def test_dlclose_while_the_pool_is_alive(library):
    plugin = library.compile("plugin.c", "-ldl", link=False)
    assert run(plugin, library.path, BUILT_IN) == "passed\n"


@unsanitized
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="stands in for glibc's allocator")
@pytest.mark.parametrize("case", ["while_loading", "on_workers", "while_the_pool_starts"])
def test_out_of_memory(library, tmp_path, case):
    load_engine(tiny_model("cgru"), tmp_path)
    library.passes("no_memory.c", case, tmp_path / "tiny.safetensors")


@linux_only
@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"cpu.max": "100000 100000"}),
        ("0::/a/b", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "max 100000"}),
        (
            "2:cpu,cpuacct:/a",
            {"cpu/a/cpu.cfs_quota_us": "100000", "cpu/a/cpu.cfs_period_us": "100000"},
        ),
    ],
    ids=["v2", "v2, from a parent", "v1"],
)
def test_a_cgroup_with_one_core_gives_one_thread(library, tmp_path, membership, files):
    """Through C and Python, on copies of the kernel's files that only the child process sees."""
    need("unshare", "mount")
    if len(os.sched_getaffinity(0)) == 1:
        pytest.skip("needs two cores")
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    script = 'mount --bind "$0" /sys/fs/cgroup; mount --bind "$0/membership" /proc/$$/cgroup'
    within = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-ec",
        f'{script}; exec "$@"',
        tmp_path,
    ]
    if subprocess.run([*within, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace of its own")
    library.passes("cpp_host.cpp", "one_thread_by_default", BUILT_IN, *within)
    code = "import fastnmt; print(fastnmt.Translator().engine.threads)"
    assert run(*within, sys.executable, "-c", code) == "1\n"

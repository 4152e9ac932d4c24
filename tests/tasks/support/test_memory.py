import pytest

from rollbook.tasks.support.memory import spare_bytes


@pytest.mark.parametrize(
    ("membership", "mount", "limit", "statistic"),
    [
        ("0::/job/step", "", "memory.max", "anon"),
        ("4:memory:/job/step", "memory", "memory.limit_in_bytes", "total_rss"),
    ],
)
def test_the_tightest_limit_above_this_process_counts(write, folder, membership, mount, limit, statistic):
    write("proc/self/cgroup", f"5:devices:/\n{membership}\n")
    for group, most, used in (("", "max", 9000), ("job", 5000, 1200), ("job/step", 9000, 1000)):
        write(f"sys/fs/cgroup/{mount}/{group}/{limit}", f"{most}\n")
        write(f"sys/fs/cgroup/{mount}/{group}/memory.stat", f"{statistic} {used}\nfile 7\n")
    assert spare_bytes(folder) == 3800

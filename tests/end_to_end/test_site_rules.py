import json
import signal

import pytest

from tests.cluster.lab import HPCBENCH, eventually, rows_of
from tests.cluster.wrappers import wrap
from tests.programs import OBSERVE, command, waiting, write_suite

pytestmark = pytest.mark.slurm


@pytest.mark.parametrize(
    ("gpu_flag", "memory_flag"), [("gres", "per-gpu"), ("gpus-per-node", "per-cpu"), ("gpus", "none")]
)
def test_each_style_of_request_is_accepted_and_gives_the_gpus(lab, tmp_path, gpu_flag, memory_flag):
    (tmp_path / "policy.yaml").write_text(
        f"gpu_flag: {gpu_flag}\ngpu_typed: yes\nmemory_flag: {memory_flag}\nenv: {{SITE: 'a $b'}}\n"
        "setup:\n  - export MINE=job-${SLURM_JOB_ID}\n"
    )
    script = f'echo "$MINE $SITE $CUDA_VISIBLE_DEVICES" > saw.$(hostname); {OBSERVE}'
    suite = write_suite(tmp_path, both=command(script, plan="multinode"))
    done = lab.hpcbench("submit", "-p", "a100", *suite, "--device", "cpu", "--wait")
    assert "using ./policy.yaml" in done.stderr
    job = lab.status()["both"]["job_ids"][0]
    assert (tmp_path / "saw.gpu02").read_text() == f"job-{job} a $b 0,1,2,3\n"


def test_a_banner_stray_variables_and_a_parent_job_do_no_harm(lab, tmp_path):
    env = wrap(
        tmp_path, "sbatch", 'echo "Welcome! Your last job 99999 used 3 hours"; "$real" "$@"; echo 2026'
    )
    env |= {
        "SBATCH_PARTITION": "a100",
        "SBATCH_TIMELIMIT": "9999",
        "SBATCH_MEM_PER_CPU": "1",
        "SBATCH_EXPORT": "NONE",
    }
    suite = write_suite(tmp_path, one=command(), two=command())
    parent = ("srun", "-p", "a100", "--gres=gpu:1", "--mem-per-cpu=500", "-c", "2")
    rows = rows_of(lab.run(*parent, *HPCBENCH, "submit", "-p", "cpu", *suite, "--wait", "--json", env=env))
    assert [(row["outcomes"], row["nodes"][0][:2]) for row in rows.values()] == [({"ok": 1}, "cn")] * 2


def test_a_refusal_is_shown_and_retry_queues_the_rest(lab, tmp_path):
    refusal = "sbatch: error: lua: two nodes need the QoS big"
    env = wrap(
        tmp_path, "sbatch", f'grep -q nodes=2 "$1" && echo "{refusal}" >&2 && exit 1; exec "$real" "$@"'
    )
    suite = write_suite(tmp_path, both=command(plan="multinode"), one=command())
    done = lab.hpcbench("submit", *suite, "--wait", "--json", env=env, code=2)
    assert refusal in done.stderr and "hpcbench retry" in done.stderr
    assert {name: row["outcomes"] for name, row in rows_of(done).items()} == {
        "both": {"lost": 1},
        "one": {"ok": 1},
    }
    kept = lab.status()["one"]["job_ids"]

    rows = rows_of(lab.hpcbench("retry", "--wait", "--json"))
    assert "retried" not in rows["both"]["flags"]
    assert lab.status()["one"]["job_ids"] == kept


def test_a_job_that_slurm_refuses_and_remembers_is_not_taken_for_queued(lab, tmp_path):
    (tmp_path / "system.yaml").write_text(lab.hpcbench("slurm-system").stdout.replace("8000", "9000", 1))
    suite = write_suite(tmp_path, one=command())
    done = lab.hpcbench("submit", "--system", "system.yaml", "-w", "cn01", *suite, "--wait", code=2)
    assert lab.run("squeue", "-h", "-t", "failed", "-o", "%r").stdout.count("BadConstraints")
    assert "is queued" not in done.stderr and "Requested node configuration is not available" in done.stderr
    assert (lab.status()["one"]["job_ids"], lab.check(code=1)["hostlist"]) == ([], "")


def test_a_refused_account_is_mended_by_a_flag_of_retry(lab, tmp_path):
    suite = write_suite(tmp_path, one=command())
    assert "Invalid account" in lab.hpcbench("submit", *suite, "--account", "nobody", "--wait", code=2).stderr
    lab.hpcbench("retry", "--account", "root", "--wait")


def test_a_limit_on_queued_jobs_is_kept_to(lab, tmp_path):
    suite = write_suite(tmp_path, one=waiting("limited"))
    limit = ("sacctmgr", "-i", "modify", "user", "root", "set")
    lab.run(*limit, "MaxSubmitJobs=3")
    try:
        done = lab.hpcbench("submit", *suite, "--repeat", "7", "--json", code=2)
        assert "job submit limit" in done.stderr
        assert len(json.loads(done.stdout)["job_ids"]) == 3
        (tmp_path / "go").touch()
        assert rows_of(lab.hpcbench("retry", "--wait", "--json"))["one"]["outcomes"] == {"ok": 7}
    finally:
        lab.run(*limit, "MaxSubmitJobs=-1")


def test_a_silent_slurm_is_not_waited_for_and_ends_no_job(lab, tmp_path):
    lab.hpcbench("submit", *write_suite(tmp_path, one=waiting("silent")))
    env = wrap(tmp_path, "squeue", "exec sleep 60") | {"HPCBENCH_SLURM_TIMEOUT": "1s"}
    assert "did not answer within 1 s" in lab.hpcbench("collect", env=env, code=3).stderr


def test_polling_is_one_query_for_all_jobs(lab, tmp_path):
    lab.hpcbench(
        "submit",
        *write_suite(tmp_path, one=waiting("polled"), two=waiting("polled", plan="multinode")),
        "--repeat",
        "3",
    )
    env = wrap(tmp_path, "squeue", f'echo >> {tmp_path}/calls; exec "$real" "$@"')
    assert "pending" in lab.hpcbench("status", env=env, code=3).stdout
    assert (tmp_path / "calls").read_text() == "\n"


def test_ctrl_c_leaves_the_jobs_and_cancel_stops_only_them(lab, tmp_path):
    other = lab.run(
        "sbatch", "--parsable", "-p", "a100", "-o", "/dev/null", "--wrap", "sleep 300"
    ).stdout.strip()
    suite = write_suite(tmp_path, quick=command(), slow=waiting("to-cancel"))
    submit = lab.start(*HPCBENCH, "submit", *suite, "--repeat", "4", "--wait")
    eventually(lambda: len(list(tmp_path.glob("started.*"))) == 2)
    submit.send_signal(signal.SIGINT)
    assert "hpcbench status" in submit.communicate()[1] and submit.returncode == 3
    assert {"Resources", "Priority"} & set(eventually(lambda: lab.status()["slow"]["reasons"]))

    lab.hpcbench("cancel")
    rows = lab.finish(code=1)
    assert rows["slow"]["outcomes"] == {"cancelled": 4}
    assert rows["quick"]["outcomes"] == {"ok": 2, "cancelled": 2}
    eventually(lambda: lab.run("squeue", "-h", "-o", "%i").stdout.split() == [other])


def test_text_stays_text(lab, tmp_path):
    odd = """a b 'c' "d" $(touch run) `touch run` #e;"""
    script = f'printf %s "$1" > "$OUT"; {OBSERVE}'
    benchmark = command(script, env={"OUT": "saw it"})
    benchmark["options"]["argv"] += ["-", f"{odd} %j\n#SBATCH --hold"]
    suite = write_suite(tmp_path, one=benchmark)
    lab.hpcbench(
        "submit",
        *suite,
        "--base",
        odd,
        "--run-name",
        odd,
        "--wait",
        env={"HF_TOKEN": "hf_secret", "NCCL_KEY": "hf_secret"},
    )
    assert (tmp_path / "saw it").read_text() == f"{odd} %j\n#SBATCH --hold"
    assert not list(tmp_path.rglob("run"))
    assert not [
        path for path in (tmp_path / odd).rglob("*") if path.is_file() and b"hf_secret" in path.read_bytes()
    ]
    for name in ("100%j", "../out", "a\nb"):
        assert "Traceback" not in lab.hpcbench("submit", *suite, "--run-name", name, code=2).stderr
    assert not (tmp_path / "hpcbench-data").exists()


@pytest.mark.parametrize(("style", "flags"), [("per-cpu", ["--tiny"]), ("per-gpu", ["--gpus", "1"])])
def test_memory_by_cpu_or_gpu_fits_an_exclusive_job_that_asks_for_part_of_a_node(lab, tmp_path, style, flags):
    (tmp_path / "policy.yaml").write_text(f"memory_flag: {style}\n")
    suite = write_suite(tmp_path, one=command(resources={"memory": "40G"}))
    done = lab.hpcbench("submit", "-p", "a100", *suite, *flags, "--device", "cpu", "--json")
    assert json.loads(done.stdout)["all_queued"]


def test_a_limit_on_size_is_not_taken_for_a_full_queue(lab, tmp_path):
    refusal = (
        "QOSMaxNodePerJobLimit: Job violates accounting/QOS policy (job submit limit, size or time limits)"
    )
    env = wrap(
        tmp_path, "sbatch", f'grep -q nodes=2 "$1" && echo "{refusal}" >&2 && exit 1; exec "$real" "$@"'
    )
    suite = write_suite(tmp_path, both=command(plan="multinode"), one=command())
    assert len(json.loads(lab.hpcbench("submit", *suite, "--json", env=env, code=2).stdout)["job_ids"]) == 1


def test_nodelist_holds_with_a_system_file_that_knows_only_some_nodes(lab, tmp_path):
    lines = lab.hpcbench("slurm-system", "-p", "cpu").stdout.splitlines()
    (tmp_path / "some.yaml").write_text("\n".join(line for line in lines if "cn01" not in line))
    done = lab.hpcbench(
        "submit", "--system", "some.yaml", *write_suite(tmp_path, one=command()), "--wait", "--json"
    )
    assert rows_of(done)["one"]["nodes"] == ["cn02"]


def test_another_cluster_that_shares_the_folder_ends_no_job(lab, tmp_path):
    lab.hpcbench("submit", *write_suite(tmp_path, one=waiting("elsewhere")))
    wrap(tmp_path, "scontrol", "echo 'ClusterName = other'")
    env = wrap(tmp_path, "squeue", "echo 'Invalid job id specified' >&2; exit 1")
    assert "this is other" in lab.hpcbench("status", env=env, code=3).stderr

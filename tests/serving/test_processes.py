"""The benchmark's run with a killed party, in small."""

import signal
import time

import mivfl
from simulations.benchmarks.serve import PARTIES, at_once, node_config, write_tables
from simulations.engines.services import COORDINATOR, Services


def test_a_party_that_is_killed_and_restarted_causes_clear_errors_and_no_wrong_answer(tmp_path):
    write_tables(tmp_path, 300)
    files, run = {party: tmp_path / f"{party}.csv" for party in PARTIES}, tmp_path / "run"
    files.pop(PARTIES[0])  # two processes start sooner than three
    model = mivfl.train(tmp_path / "labels.csv", "y", files, method="scorecard", rounds=2)
    model.save(run)
    nodes, ids = {p: node_config(p, tmp_path, run) for p in files}, [*map(str, range(60))]
    with Services(run, nodes, tmp_path, tmp_path) as services:
        services.start()
        found = at_once(services, ids, model.explain(files, ids=ids))
        for process in services.processes.values():
            process.send_signal(signal.SIGHUP)
        log = tmp_path / f"serve-{COORDINATOR}.log"
        deadline = time.monotonic() + 60
        while log.read_text().count("Serving model") < 2 and time.monotonic() < deadline:
            time.sleep(0.02)
        assert log.read_text().count("Serving model") == 2
        assert [process.poll() for process in services.processes.values()] == [None] * 3
        services.processes[COORDINATOR].terminate()
        assert services.processes[COORDINATOR].wait(60) == 128 + signal.SIGTERM
    assert (found["right"], found["wrong"], found["unclear"]) == (60, 0, 0)
    assert found["clear"]
    assert "Traceback" not in "".join(log.read_text() for log in tmp_path.glob("*.log"))

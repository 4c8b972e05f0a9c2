import random
import subprocess

import yaml

from tests.unit.language.test_threshold import GONE, pieces_of


async def test_for_and_keep_firing_for_agree_with_prometheus(tmp_path):
    rng, rules, tests, firing = random.Random(3), [], [], 0
    for number in range(60):
        hold, keep = (f"{rng.choice([0, 30, 60, 90, 120, 300])}s" for _ in range(2))
        values = [value for _ in range(14) for value in [rng.choice([1, 9, 9, GONE])] * rng.randint(1, 4)]
        pieces = await pieces_of(values, for_=hold, keep_firing_for=keep)
        firing += sum(len(piece.events) for piece in pieces)
        rules.append({"alert": f"a{number}", "expr": f"m{number} > 5", "for": hold, "keep_firing_for": keep})
        checks = [
            {"eval_time": f"{minute}m", "alertname": f"a{number}", "exp_alerts": [{}] * len(piece.open_alerts)}
            for minute, piece in enumerate(pieces)
        ]
        series = {"series": f"m{number}", "values": " ".join("stale" if v == GONE else str(v) for v in values)}
        tests.append((series, checks))
    group = {
        "interval": "1m",
        "input_series": [s for s, _ in tests],
        "alert_rule_test": [c for _, cs in tests for c in cs],
    }
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": [{"name": "g", "rules": rules}]}))
    (tmp_path / "test.yaml").write_text(yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": [group]}))
    done = subprocess.run(["promtool", "test", "rules", "test.yaml"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert firing > 100

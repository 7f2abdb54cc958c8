"""The real Prometheus scrapes `watch`, and its promtool checks the example rules."""

import json
import re
import subprocess
import urllib.error
import urllib.parse
import urllib.request

from tests.docs.pages import ROOT
from tests.live.programs import Host, eventually

RULES = ROOT / "examples" / "prometheus"
ODD_NAME = 'a"} 1\nfake{b="\\é\x1b'
RANK = f"""
for number in rangesvc.steps(range(20 + 10 * int(os.environ["RANK"]))):
    with annotate("fetch work"):
        time.sleep(0.3 if number == 5 else 0)
spin(7, {ODD_NAME!r})
pause()
spin(1, {ODD_NAME!r})
"""

_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def test_promtool_accepts_the_rules_and_their_cases_pass(prometheus):
    for command in (["check", "rules", "alerts.yml"], ["test", "rules", "alerts_test.yml"]):
        result = subprocess.run([prometheus.with_name("promtool"), *command], cwd=RULES, capture_output=True)
        assert result.returncode == 0 and b"SUCCESS" in result.stdout, result


def start_prometheus(host, prometheus, target):
    """Gives a function from a query to its values by rank, which is empty until Prometheus is ready."""
    scrape = {"job_name": "train", "static_configs": [{"targets": [target]}]}
    settings = {"global": {"scrape_interval": "1s"}, "rule_files": [str(RULES / "alerts.yml")]}
    (host.folder / "prometheus.yml").write_text(json.dumps({**settings, "scrape_configs": [scrape]}))
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"]
    server = host.launch([prometheus, *options])
    address = next(
        found[1] for line in server.stdout if (found := re.search(r'"Listening on" address=(\S+)', line))
    )

    def query(text):
        try:
            with _opener.open(
                f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': text})}"
            ) as reply:
                results = json.load(reply)["data"]["result"]
        except urllib.error.HTTPError as error:
            assert error.code == 503, error.read()
            return {}
        return {each["metric"].get("rank"): float(each["value"][1]) for each in results}

    return query


def test_its_queries_give_the_right_counts(prometheus, tmp_path):
    with Host(tmp_path) as host:
        ranks = host.job(RANK, 2)
        watch = host.watch("--port", "0")
        query = start_prometheus(host, prometheus, urllib.parse.urlsplit(watch.url).netloc)
        assert eventually(lambda: query('rangesvc_range_seconds_count{range="step"}')) == {"0": 20, "1": 30}
        slower = 'rangesvc_range_seconds_count{range="step/fetch work"} - ignoring (le) '
        assert query(slower + 'rangesvc_range_seconds_bucket{le="0.25"}') == {"0": 1, "1": 1}
        assert query('rangesvc_processes{state="running"}') == {"0": 1, "1": 1}
        odd = f"rangesvc_range_seconds_count{{range={json.dumps(ODD_NAME)}}}"
        assert query(odd) == {"0": 7, "1": 7}

        with _opener.open(watch.url) as reply:
            lint = subprocess.run([prometheus.with_name("promtool"), "check", "metrics"], input=reply.read())
        assert lint.returncode == 0
        watched = {key[0] for key in watch.samples()}
        assert set(re.findall(r"(?<!:)rangesvc_\w+", (RULES / "alerts.yml").read_text())) <= watched

        ranks[0].go_on().wait()
        ranks[1].die()
        eventually(lambda: query('rangesvc_processes{state="dead"} > 0') == {"1": 1})
        assert query(odd) == {"0": 8, "1": 7}
        assert query("sum(resets(rangesvc_range_seconds_bucket[1h]))") == {None: 0}
        assert query("min_over_time(up[1h])") == {None: 1}

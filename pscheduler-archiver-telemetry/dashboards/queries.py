"""What the dashboards ask of each kind of store. Both give tables with the same column names."""

from __future__ import annotations

from typing import Any

Json = dict[str, Any]


def transform(name: str, **options: object) -> Json:
    return {"id": name, "options": options}


class OpenSearch:
    name = "opensearch"
    title = "OpenSearch"
    plugin = "grafana-opensearch-datasource"
    #: The stock data sources filter on a time field that these documents lack.
    data_source_pattern = "/tcptune/"
    any_value = "*"
    time_column = "@timestamp"
    has_text = True

    #: Trial 0 is the run itself. A sweep's other trials are often poor on purpose.
    _PAIR = "trial:0 AND source:$source AND dest:$dest"

    def values_of(self, label: str) -> str:
        query = {
            "source": "kind:tcptune_run",
            "dest": "kind:tcptune_run AND source:$source",
            "run_id": f"kind:tcptune_run AND {self._PAIR}",
            "stream": "kind:tcptune_sample AND run_id:$run_id",
        }[label]
        return f'{{"find": "terms", "field": "{label}", "query": "{query}", "size": 2000}}'

    def runs(self, *fields: str, failed: bool = False, one: bool = False) -> Json:
        """One row for each run, with its labels and at least `fields`."""
        query = f"kind:tcptune_run AND {'trial:0 AND run_id:$run_id' if one else self._PAIR}"
        documents = {"id": "1", "type": "raw_data", "settings": {"size": "5000", "order": "desc"}}
        target = self._target("runs", query + " AND succeeded:0" * failed, documents, [])
        return {"targets": [target], "transformations": []}

    def run_counts(self, label: str) -> Json:
        query = f"kind:tcptune_run AND {self._PAIR}"
        target = self._target("runs", query, {"id": "1", "type": "count"}, [self._terms(label)])
        return {"targets": [target], "transformations": []}

    def samples(self, field: str, legend: str) -> Json:
        """A target with a series for each chosen stream."""
        over_time = {
            "id": "3",
            "type": "date_histogram",
            "field": "@timestamp",
            "settings": {"interval": "auto", "min_doc_count": "1"},
        }
        metric = {"id": "1", "type": "sum" if field == "retransmits" else "avg", "field": field}
        query = f"kind:tcptune_sample AND run_id:$run_id AND stream:$stream AND _exists_:{field}"
        target = self._target(field, query, metric, [self._terms("stream"), over_time])
        return {**target, "alias": legend + "{{term stream}}"}

    def advice(self) -> tuple[Json, list[str]]:
        """The query, and the columns to show."""
        return self.runs(one=True), ["verdict", "advice", "error"]

    def _terms(self, label: str) -> Json:
        settings = {"size": "300", "min_doc_count": "1", "orderBy": "_count", "order": "desc"}
        return {"id": "2", "type": "terms", "field": label, "settings": settings}

    def _target(self, name: str, query: str, metric: Json, buckets: list[Json]) -> Json:
        return {
            "refId": name,
            "queryType": "lucene",
            "query": query,
            "timeField": "@timestamp",
            "metrics": [metric],
            "bucketAggs": buckets,
        }


class Prometheus:
    """Each query is an instant one for a range of raw samples.

    A range query would move samples onto its own steps, and hide all runs but one in each step.
    """

    name = "prometheus"
    title = "Prometheus"
    plugin = "prometheus"
    data_source_pattern = ""
    any_value = ".*"
    time_column = "Time"
    has_text = False

    _PAIRS = 'trial="0", source=~"$source", dest=~"$dest"'
    _PAIR = 'trial="0", source="$source", dest="$dest"'

    def values_of(self, label: str) -> str:
        selector = {
            "source": "tcptune_run_succeeded",
            "dest": 'tcptune_run_succeeded{source=~"$source"}',
            "stream": f"tcptune_sample_throughput_bps{{{self._PAIR}}}",
        }[label]
        return f"label_values({selector}, {label})"

    def runs(self, *fields: str, failed: bool = False, one: bool = False) -> Json:
        fields = ("succeeded", "start_ms", "end_ms", *fields)
        labels = self._PAIR if one else self._PAIRS
        steps = [
            transform("filterFieldsByName", exclude={"names": ["__name__"]}),
            transform("merge"),
            transform("organize", renameByName={f"Value #{field}": field for field in fields}),
        ]
        if failed:
            is_zero = {"fieldName": "succeeded", "config": transform("equal", value=0)}
            steps.append(transform("filterByValue", type="include", match="all", filters=[is_zero]))
        targets = [
            self._target(field, f"tcptune_run_{field}{{{labels}}}[$__range]") for field in fields
        ]
        return {"targets": targets, "transformations": steps}

    def run_counts(self, label: str) -> Json:
        counts = f"count_over_time(tcptune_run_succeeded{{{self._PAIRS}}}[$__range])"
        return {
            "targets": [self._target("runs", f"sum by ({label}) ({counts})")],
            "transformations": [transform("organize", renameByName={"Value": "Count"})],
        }

    def samples(self, field: str, legend: str) -> Json:
        selector = f'tcptune_sample_{field}{{{self._PAIR}, stream=~"$stream"}}'
        target = self._target(field, f"{selector}[$__range]")
        return {**target, "format": "time_series", "legendFormat": legend + "{{stream}}"}

    def advice(self) -> tuple[Json, list[str]]:
        target = self._target("advice", f"tcptune_advice_value{{{self._PAIR}}}[$__range]")
        query = {"targets": [target], "transformations": []}
        return query, ["rank", "setting", "on_host", "choice", "Value"]

    def _target(self, name: str, expression: str) -> Json:
        return {
            "refId": name,
            "expr": expression,
            "instant": True,
            "range": False,
            "format": "table",
        }

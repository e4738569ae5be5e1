"""The columns of the two result tables. Unknown is null, never 0."""

import pyarrow as pa

FORMAT_VERSION = 1
VERSION_KEY = b"specdec_bench.format_version"

LATENCIES = ("ttft_ms", "tpot_ms", "step_ms", "e2e_ms")
STATISTICS = ("mean", "p50", "p90", "p99")

_TEXT, _WHOLE, _REAL = pa.string(), pa.int64(), pa.float64()


def _schema(*groups: tuple[pa.DataType, str]) -> pa.Schema:
    fields = [(name, kind) for kind, names in groups for name in names.split()]
    return pa.schema(fields, metadata={VERSION_KEY: str(FORMAT_VERSION)})


JOBS = _schema(
    (_TEXT, "job_id name launch_id baseline_id status error"),
    (pa.list_(_TEXT), "warnings"),
    (_TEXT, "engine model method draft_model"),
    (_WHOLE, "draft_length"),
    (_REAL, "temperature"),
    (_TEXT, "workload"),
    (_WHOLE, "concurrency"),
    (_REAL, "request_rate"),
    (_WHOLE, "repeat attempt"),
    (_TEXT, "matrix settings provenance"),
    (_WHOLE, "requests failed_requests output_tokens"),
    (_REAL, "duration_s output_tokens_per_s"),
    (_REAL, " ".join(f"{latency}_{statistic}" for latency in LATENCIES for statistic in STATISTICS)),
    (_WHOLE, "verify_steps drafted_tokens accepted_tokens"),
    (pa.list_(_WHOLE), "accepted_by_position"),
    (_REAL, "acceptance_length acceptance_rate"),
    (pa.list_(_REAL), "acceptance_by_position conditional_acceptance_by_position"),
    (_TEXT, "acceptance_source"),
    (_REAL, "tokens_per_step"),
    (_TEXT, "parity parity_detail"),
    (_REAL, "concurrency_mean"),
    (_WHOLE, "concurrency_peak preemptions waiting_requests_peak"),
    (_REAL, "looping_share cut_off_share client_lag_ms_p99"),
    (_REAL, "energy_j peak_gpu_memory_gib throttled_share"),
    (_WHOLE, "foreign_gpu_processes reference_tokens"),
    (_REAL, "reference_tokens_per_s reference_tpot_ms"),
    (_TEXT, "origin origin_figures"),
)

REQUESTS = _schema(
    (_TEXT, "job_id"),
    (_WHOLE, "attempt"),
    (_TEXT, "prompt_id"),
    (_WHOLE, "turn"),
    (_TEXT, "category status error finish_reason"),
    (_WHOLE, "seed prompt_tokens output_tokens"),
    (_REAL, "start_s ttft_ms tpot_ms e2e_ms"),
    (pa.list_(_REAL), "chunk_ms"),
    (pa.list_(pa.int32()), "chunk_tokens token_ids"),
    (_TEXT, "text reasoning"),
    (_WHOLE, "verify_steps drafted_tokens accepted_tokens"),
    (pa.list_(_WHOLE), "accepted_by_position"),
    (pa.bool_(), "looping"),
    (_WHOLE, "reference_tokens"),
)


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """`table` with exactly the schema's columns. One that it lacks, being older, is null."""
    columns = [
        table[field.name] if field.name in table.column_names else pa.nulls(len(table), field.type) for field in schema
    ]
    return pa.table(columns, schema=schema)

"""A stand-in for `vllm serve`, for known answers, faults and a known pace. Needs only the standard library.

As a program it takes vLLM's flags, and its `Behaviour` as JSON in the variable STANDIN. A prompt that
contains `FAULT:name` gets that fault, and `ACCEPT:2` has two drafts accepted in each step.
It counts a word as a token.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import math
import os
import random
import re
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Behaviour:
    model: str = "acme/tiny"
    served_name: str = "acme/tiny"
    version: str = "0.32.0"
    max_model_len: int = 4096
    draft_length: int = 0
    accepts: tuple = (0, 1, 3, 0)
    """Drafts accepted in each step, over and over; None is a step without a draft."""
    per_request: bool | str | None = False
    token_ids: bool = True
    stop_after: int | None = None
    reply_text: str | None = None
    ttft_ms: float = 0
    step_ms: float = 0
    draft_token_ms: float = 0
    """What each draft token adds to a step."""
    batch_token_ms: float = 0
    """What each draft token adds to a step for each further request in flight."""
    batch_ms: float = 0
    """What each further request in flight adds to a step."""
    slow_requests: tuple = ()
    """The steps of the requests with these numbers, from 1, take twice as long."""
    slots: int = 1_000_000
    """Further requests wait for their turn."""
    sheds_above: int = 1_000_000
    dies_above: int = 1_000_000
    """With more requests in flight, it refuses them, or crashes."""
    schedule: tuple = ()
    """Each entry is (first batch size, last batch size, draft length). The batch is the requests in flight."""
    schedule_step_ms: float = 0
    """What a schedule adds to every step, as when vLLM gives up its full CUDA graphs."""
    batch_size: int | None = None
    """A schedule is read at this batch size, whatever is in flight."""
    longest_draft: int = 1024
    needs_whole_gpu: tuple = ()
    preempts_on_a_share: tuple = ()
    """Given the size of their KV cache, these draft lengths fail to start, or preempt requests."""
    kv_bytes_per_token: int = 1
    start_s_per_draft_token: float = 0
    loading_s: float = 0
    api_key: str | None = None
    counter_fault: str | None = None
    waiting: int = 0
    preemptions_per_request: int = 0
    hang_after: int | None = None
    """After this many requests, none gets an answer. /health still does."""
    start_fault: str | None = None
    failing_start: int | None = None
    """The start with this number in the journal fails, and no other."""
    lossy: str | None = None
    wrong_from: int | None = None
    wrong_share: float = 1
    wrong_in: str | None = None
    """With drafts, this share of the tokens from that place on is wrong: always, in "batches" or on cache "hits"."""
    sampler_bias: float = 0
    """With drafts, this share of the sampled tokens is simply the first choice."""
    scores: bool = True
    spoils_scores_up_to: int = 0
    """With drafts, the prompt logprobs of a text of at most this length are nonsense."""
    score_ms: float = 0
    gap: float = 2.0
    logprobs: bool = True
    cut_probes: bool = False
    """Without drafts, a request for logprobs gets no answer."""
    caches: bool = False
    """A prompt's first words are a hit as far as an earlier prompt with the same salt had them."""
    hits_lost_to_drafts: int = 0
    log_line: str = ""
    journal: str | None = None
    """A file that gets a JSON line for each start."""
    gate: str | None = None
    """While this file exists, a prompt with the word GATE adds a line to it and waits."""


@dataclass
class Server:
    behaviour: Behaviour
    requests: list = field(default_factory=list)
    arrivals_s: list = field(default_factory=list)
    in_flight: int = 0
    peak_in_flight: int = 0
    dead: bool = False

    def __post_init__(self):
        self.born_s = time.monotonic()
        self.steps = self.drafted = self.accepted = self.generated = self.preemptions = 0
        self.prefixes = set()
        self.slots = asyncio.Semaphore(self.behaviour.slots)
        self.by_position = [0] * self.behaviour.draft_length

    def draft_length_now(self):
        batch = self.behaviour.batch_size or max(self.in_flight, 1)
        begun = [length for first, _, length in sorted(self.behaviour.schedule) if first <= batch]
        return min([self.behaviour.draft_length, *begun[-1:]])

    async def connection(self, reader, writer):
        with contextlib.suppress(ConnectionError, asyncio.IncompleteReadError), contextlib.closing(writer):
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).decode()
                length = re.search(r"(?i)content-length: *(\d+)", head)
                body = json.loads(await reader.readexactly(int(length[1]))) if length and int(length[1]) else None
                await self.route(head, body, reader, writer)
                if re.search(r"(?i)connection: close", head):
                    return

    async def route(self, head, body, reader, writer):
        path, how = head.split()[1], self.behaviour
        if self.dead or time.monotonic() - self.born_s < how.loading_s:
            self.requests += [body] if body else []
            answer(writer, 503, "")
        elif how.api_key and path.startswith("/v1") and f"Bearer {how.api_key}\r" not in head:
            answer(writer, 401, {"error": "Unauthorized"})
        elif path in ("/health", "/version"):
            answer(writer, 200, {"version": how.version})
        elif path == "/v1/models":
            card = {"id": how.served_name, "root": how.model, "max_model_len": how.max_model_len}
            answer(writer, 200, {"data": [card]})
        elif path == "/metrics":
            answer(writer, 200, self.metrics())
        elif how.cut_probes and not how.draft_length and body and (body.get("logprobs") or body.get("prompt_logprobs")):
            raise ConnectionResetError
        elif path == "/tokenize":
            answer(writer, 200, tokenized(body))
        elif path in ("/v1/chat/completions", "/v1/completions") and body["model"] == how.served_name:
            self.requests.append(body)
            self.arrivals_s.append(time.monotonic())
            self.in_flight += 1
            self.peak_in_flight = max(self.peak_in_flight, self.in_flight)
            try:
                if self.in_flight > how.dies_above:
                    await self.break_stream("crash", reader, writer)
                if self.in_flight > how.sheds_above:
                    answer(writer, 429, {"error": {"message": "too many requests"}})
                    return
                async with self.slots:
                    await self.complete(body, reader, writer)
            finally:
                self.in_flight -= 1
        else:
            answer(writer, 404, {"error": {"message": "not found"}})

    def metrics(self):
        totals = {"generation_tokens_total": self.generated, "num_preemptions_total": self.preemptions}
        if self.behaviour.draft_length:
            totals["spec_decode_num_drafts_total"] = self.steps
            totals["spec_decode_num_draft_tokens_total"] = self.drafted
            totals["spec_decode_num_accepted_tokens_total"] = self.accepted
        if self.behaviour.counter_fault == "falling":
            totals["spec_decode_num_drafts_total"] = 10_000 - self.steps
        if self.behaviour.counter_fault == "too many accepted":
            totals["spec_decode_num_accepted_tokens_total"] = 2 * self.drafted
        lines = [f'vllm:{name}{{engine="0"}} {value}.0' for name, value in totals.items()]
        lines.append(f'vllm:num_requests_waiting{{engine="0"}} {self.behaviour.waiting}.0')
        for position, count in enumerate(self.by_position):
            lines.append(f'vllm:spec_decode_num_accepted_tokens_per_pos_total{{position="{position}"}} {count}.0')
        return "\n".join(lines) + "\n"

    async def complete(self, body, reader, writer):
        how, began_s, words = self.behaviour, time.monotonic(), words_of(body)
        fault = next((word[6:] for word in words if word.startswith("FAULT:")), None)
        if how.hang_after is not None and len(self.requests) > how.hang_after:
            await reader.read()
            raise ConnectionError
        if "GATE" in words:
            await wait_at(Path(how.gate))
        if fault == "compile":
            fault = None
            print("WARNING Triton kernel JIT compilation during inference: _kernel", flush=True)
        if fault == "refuse" or len(words) >= how.max_model_len:
            return answer(writer, 400, {"error": {"message": "this prompt is refused", "code": 400}})
        limit = min(body.get("max_tokens") or body.get("max_completion_tokens", 16), how.max_model_len - len(words))
        stops = how.stop_after is not None and not body.get("ignore_eos") and how.stop_after <= limit
        limit = how.stop_after if stops else limit
        if body.get("prompt_logprobs"):
            await asyncio.sleep(how.score_ms / 1000)
            scored = {"choices": [{"prompt_logprobs": prompt_logprobs(how, body["prompt"])}]}
            return answer(writer, *((200, scored) if how.scores else (400, {"error": "no prompt logprobs"})))
        if not body.get("stream"):
            return answer(writer, 200, {"choices": [whole_choice(how, body, limit, "token_id:{}")]})
        options = body.get("stream_options") or {}
        prefixes = {(body.get("cache_salt"), *words[:end]) for end in range(1, len(words) * how.caches)}
        cached = max(0, len(prefixes & self.prefixes) - how.hits_lost_to_drafts * bool(how.draft_length))
        self.prefixes |= prefixes
        made, drafted, histogram = 0, 0, [0] * (how.draft_length + 1)
        by_step, chance = [], random.Random(f"{body.get('seed')} {how.draft_length}")
        due_ms, step_ms = how.ttft_ms, how.step_ms + (how.schedule_step_ms if how.schedule else 0)
        step_ms *= 1 + (len(self.requests) in how.slow_requests)

        def send(choice, **fields):
            usage = {"prompt_tokens": len(words), "completion_tokens": made, "total_tokens": len(words) + made}
            usage |= {"prompt_tokens_details": {"cached_tokens": cached}} if how.caches and not choice else {}
            if not choice or options.get("continuous_usage_stats"):
                fields["usage"] = usage
            event(writer, json.dumps({"choices": [{"index": 0, **choice}] if choice else [], **fields}))

        writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
        accepts = [int(word[7:]) for word in words if word.startswith("ACCEPT:")] or how.accepts
        for step, accepted in enumerate(itertools.chain([None], itertools.cycle(accepts))):
            length = self.draft_length_now()
            token_ms = how.draft_token_ms + how.batch_token_ms * (self.in_flight - 1)
            due_ms += step_ms + length * token_ms + how.batch_ms * (self.in_flight - 1) if step else 0
            await asyncio.sleep(began_s + due_ms / 1000 - time.monotonic())
            if step == 2 and fault not in (None, "loop"):
                return await self.break_stream(fault, reader, writer)
            if step == 0 and "messages" in body:
                send({"delta": {"role": "assistant", "content": ""}})
            size = 1
            if length and accepted is not None:
                size += self.verify(length, min(accepted, length), histogram)
                drafted += length
                by_step.append((size - 1, length))
            is_hit = {None: True, "batches": self.in_flight > 1, "hits": cached > 0}[how.wrong_in]
            places = (n % 4 if fault == "loop" else n for n in range(made, min(made + size, limit)))
            ids = [token_at(how, place, body.get("temperature"), is_hit, chance) for place in places]
            text = "".join(f" w{token}" for token in ids) if how.reply_text is None else how.reply_text * (step == 0)
            made += len(ids)
            self.generated += len(ids)
            choice = {"delta": {"content": text}} if "messages" in body else {"text": text}
            choice["finish_reason"] = None if made < limit else "stop" if stops else "length"
            send(choice | ({"token_ids": ids} if how.token_ids and body.get("return_token_ids") else {}))
            if made == limit or writer.is_closing():
                break
        self.preemptions += how.preemptions_per_request
        counts = {
            "num_spec_steps": sum(histogram),
            "num_draft_tokens": drafted,
            "num_accepted_draft_tokens": sum(accepted * steps for accepted, steps in enumerate(histogram)),
            "acceptance_histogram": histogram,
        }
        if how.per_request == "detailed" and by_step:
            counts["per_step_accepted"], counts["per_step_drafted"] = zip(*by_step, strict=True)
        send(None, **({"metrics": {"speculative_decoding": counts}} if how.per_request else {}))
        return event(writer, "[DONE]", last=True)

    def verify(self, length, accepted, histogram):
        histogram[accepted] += 1
        self.steps += 1
        self.drafted += length
        self.accepted += accepted
        for position in range(accepted):
            self.by_position[position] += 1
        return accepted

    async def break_stream(self, fault, reader, writer):
        if fault == "silence":
            await reader.read()
        elif fault == "crash":
            print("RuntimeError: CUDA error: an illegal memory access was encountered", flush=True)
            os._exit(1)
        elif fault == "abort":
            event(writer, json.dumps({"choices": [{"delta": {}, "finish_reason": "abort"}]}))
        elif fault in ("error", "dead"):
            self.dead = fault == "dead"
            event(writer, json.dumps({"error": {"message": "the sampler broke", "code": 500}}))
        if fault in ("silence", "cut"):
            raise ConnectionError
        event(writer, "[DONE]", last=True)


WRONG, RUNNERS_UP = 7, 40_000


def token_at(how, place, temperature, is_hit, chance):
    """The first choice is 100 + `place`. Its runner-up is `gap` less likely, and the wrong token 20."""
    if how.draft_length and how.lossy and place == 2:
        return RUNNERS_UP if how.lossy == "runner-up" else WRONG
    is_faulty = how.draft_length and is_hit and how.wrong_from is not None and place >= how.wrong_from
    if is_faulty and chance.random() < how.wrong_share:
        return WRONG
    is_drawn = temperature and chance.random() >= how.sampler_bias * bool(how.draft_length)
    return RUNNERS_UP if is_drawn and chance.random() < 1 / (1 + math.exp(how.gap / temperature)) else 100 + place


def prompt_logprobs(how, ids):
    def row(token):
        if how.draft_length and len(ids) <= how.spoils_scores_up_to:
            return {9: -0.5, token: -15}
        first = 100 if token in (WRONG, RUNNERS_UP) else token
        return {first: -0.5, RUNNERS_UP: -0.5 - how.gap, WRONG: -20.5}

    rows = ({token: {"logprob": value, "decoded_token": f" w{token}"} for token, value in row(n).items()} for n in ids)
    return [None, *itertools.islice(rows, 1, None)]


def tokenized(body):
    return {"count": len(words := words_of(body)), "tokens": [1000 + len(word) for word in words]}


def whole_choice(how, body, limit, token_form):
    """Token n is 100 + n. Its runner-up, 500 + n, is `gap` less likely."""
    ids = [100 + n for n in range(limit)]
    top = [{token_form.format(token): -0.5, token_form.format(token + 400): -0.5 - how.gap} for token in ids]
    top = top if how.logprobs else []
    if how.draft_length and how.lossy:
        ids = {"runner-up": [*ids[:2], 502, *ids[3:]], "other": [*ids[:2], 7, *ids[3:]], "short": ids[:2]}[how.lossy]
    choice = {"token_ids": ids, "finish_reason": "length"}
    if body.get("logprobs") and "messages" in body:
        listed = [[{"token": token, "logprob": value} for token, value in each.items()] for each in top]
        choice["logprobs"] = {"content": [{"top_logprobs": each} for each in listed]}
    elif body.get("logprobs"):
        choice["logprobs"] = {"top_logprobs": top}
    return choice


async def wait_at(gate):
    with contextlib.suppress(FileNotFoundError), gate.open("r+") as file:
        file.seek(0, os.SEEK_END)
        print(os.getpid(), file=file)
    while gate.exists():
        await asyncio.sleep(0.05)


def words_of(body):
    if "messages" not in body:
        return body["prompt"].split() if isinstance(body["prompt"], str) else list(map(str, body["prompt"]))
    contents = [message.get("content") or "" for message in body["messages"]]
    contents.insert(0, body.get("chat_template_kwargs", {}).get("prefix", ""))
    return " ".join(c if isinstance(c, str) else " ".join(part.get("text", "") for part in c) for c in contents).split()


def answer(writer, status, value):
    body = (value if isinstance(value, str) else json.dumps(value)).encode()
    head = f"HTTP/1.1 {status} -\r\ncontent-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n"
    writer.write(head.encode() + body)


def event(writer, data, last=False):
    payload = f"data: {data}\n\n".encode()
    writer.write(b"%x\r\n%b\r\n%b" % (len(payload), payload, b"0\r\n\r\n" if last else b""))


@contextlib.contextmanager
def on_a_thread(handle_connection, tls=None):
    """Serves on a free loopback port, and yields the URL."""
    ready, state = threading.Event(), {}

    async def serve():
        state["loop"], state["stop"] = asyncio.get_running_loop(), asyncio.Event()
        listener = await asyncio.start_server(handle_connection, "127.0.0.1", 0, backlog=1024, ssl=tls)
        state["port"] = listener.sockets[0].getsockname()[1]
        ready.set()
        await state["stop"].wait()
        listener.close()

    thread = threading.Thread(target=asyncio.run, args=(serve(),))
    thread.start()
    ready.wait()
    try:
        yield f"http{'s' * bool(tls)}://127.0.0.1:{state['port']}"
    finally:
        state["loop"].call_soon_threadsafe(state["stop"].set)
        thread.join()


def parse_flags(version):
    parser = argparse.ArgumentParser(prog="vllm", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=version)
    parser.add_argument("command", choices=["serve"])
    parser.add_argument("model")
    parser.add_argument("--host", choices=["127.0.0.1"], required=True)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--served-model-name")
    parser.add_argument("--max-model-len", type=int, default=4096)
    parser.add_argument("--max-num-seqs", type=int)
    parser.add_argument("--tensor-parallel-size", type=int)
    parser.add_argument("--data-parallel-size", type=int, default=1)
    for name in (
        "config",
        "kv-cache-memory-bytes",
        "gpu-memory-utilization",
        "tool-call-parser",
        "generation-config",
        "attention-backend",
        "attention-config",
        "max-cudagraph-capture-size",
        "compilation-config",
        "nnodes",
        "node-rank",
        "master-addr",
        "master-port",
    ):
        parser.add_argument(f"--{name}")
    for name in ("headless", "enable-prompt-tokens-details", "enable-auto-tool-choice"):
        parser.add_argument(f"--{name}", action="store_true")
    parser.add_argument("--enable-prefix-caching", action=argparse.BooleanOptionalAction)
    parser.add_argument("--speculative-config", type=json.loads, default={})
    if int(version.split(".")[1]) >= 29:
        parser.add_argument("--per-request-spec-decode-metrics", dest="per_request")
    flags = parser.parse_args()
    if getattr(flags, "per_request", None) and not flags.speculative_config:
        sys.exit("ValueError: per-request metrics need speculation")
    return flags


def followed_schedule(schedule, flags, settings):
    covered, minor = 0, int(settings.get("version", Behaviour.version).split(".")[1])
    if minor < 24:
        sys.exit("ValidationError: num_speculative_tokens_per_batch_size: Unexpected keyword argument")
    if minor < 35 and flags.speculative_config["method"] in ("suffix", "ngram_gpu", "medusa"):
        sys.exit("AssertionError")  # The real one gets as far as its first shorter draft.
    for first, last, length in sorted(schedule):
        if not (covered < first <= last and length >= 0):
            sys.exit("ValueError: the schedule's ranges overlap, are empty or have a negative length")
        covered = last
    if not schedule or min(schedule)[0] != 1:
        sys.exit("ValueError: the schedule does not begin at batch size 1")
    if flags.data_parallel_size > 1 and (minor < 35 or "moe" in flags.model):
        print("WARNING Disabling num_speculative_tokens_per_batch_size and falling back", flush=True)
        return ()
    return schedule


async def main():
    settings = json.loads(os.environ.get("STANDIN", "{}"))
    flags = parse_flags(settings.get("version", Behaviour.version))
    from_flags = {
        "model": flags.model,
        "served_name": flags.served_model_name or flags.model,
        "max_model_len": flags.max_model_len,
        "draft_length": flags.speculative_config.get("num_speculative_tokens", 0),
        "per_request": getattr(flags, "per_request", None),
        "caches": bool(flags.enable_prefix_caching and flags.enable_prompt_tokens_details),
        "api_key": os.environ.get("VLLM_API_KEY"),
    }
    if flags.config:
        [from_flags["api_key"]] = json.loads(Path(flags.config).read_text().removeprefix("api-key:"))
    if rates := flags.speculative_config.get("synthetic_acceptance_rates"):
        assert len(rates) == from_flags["draft_length"]
        from_flags["accepts"] = [sum(rate > (step * 0.618) % 1 for rate in rates) for step in range(100)]
    if (schedule := flags.speculative_config.get("num_speculative_tokens_per_batch_size")) is not None:
        from_flags["schedule"] = followed_schedule(schedule, flags, settings)
    how = Behaviour(**from_flags | settings)
    print(
        f"INFO 01-01 00:00:00 [main.py:1] starting with key {how.api_key} and {os.environ.get('HF_TOKEN')}", flush=True
    )
    pids = [os.getpid()]
    if how.journal:
        # Like vLLM's workers, this one outlives its parent. It even leaves the process group.
        pids.append(subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
        with Path(how.journal).open("a") as journal:
            start = {"pids": pids, "argv": sys.argv[1:], "env": dict(os.environ), "key": how.api_key}
            start["key_file_mode"] = flags.config and Path(flags.config).stat().st_mode & 0o777
            print(json.dumps(start), file=journal)
    if (
        how.start_fault == "exit"
        or (how.start_fault == "baseline" and not how.draft_length)
        or how.draft_length > how.longest_draft
        or (how.failing_start and len(Path(how.journal).read_text().splitlines()) == how.failing_start)
    ):
        print("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB")
        sys.exit("RuntimeError: Engine core initialization failed. See root cause above.")
    if how.start_fault == "hang":
        print("INFO 01-01 00:00:01 [loader.py:1] Waiting for the other ranks", flush=True)
        time.sleep(600)
    if flags.kv_cache_memory_bytes:
        if how.draft_length in how.needs_whole_gpu:
            sys.exit("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB")
        print(f"INFO GPU KV cache size: {int(flags.kv_cache_memory_bytes) // how.kv_bytes_per_token:,} tokens")
        how.preemptions_per_request = int(how.draft_length in how.preempts_on_a_share)
    time.sleep(how.start_s_per_draft_token * how.draft_length)
    print(how.log_line, flush=True)
    if flags.headless:
        time.sleep(600)
    if how.start_fault == "deaf":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    listener = await asyncio.start_server(Server(how).connection, flags.host, flags.port, backlog=4096)
    print("INFO 01-01 00:00:02 [main.py:2] listening", flush=True)
    await listener.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())

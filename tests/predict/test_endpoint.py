import base64
import io
import json
import os
import socket
import subprocess
import sys
import threading
import time
from dataclasses import replace
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from llguidance import LLMatcher, LLTokenizer, grammar_from
from PIL import Image

from formula_kit.dataset import DEFAULT_PROMPT, Sample
from formula_kit.decoding import export_grammar
from formula_kit.errors import FormulaKitError
from formula_kit.eval import score
from formula_kit.images import load_image
from formula_kit.model.chat import SYSTEM
from formula_kit.model.checkpoint import NANO
from formula_kit.predict import Decoding, Endpoint, Predictor, predict_dataset, predict_samples
from formula_kit.predict.client import KEY_VARIABLE
from formula_kit.predict.prediction import Answer
from formula_kit.render import PAPER, missing_packages, render

KEY = "made-up-key-0123"


def completion(text, finish="stop", prompt_tokens=None, logprob=-0.25):
    choice = {"message": {"content": text}, "finish_reason": finish, "logprobs": {"content": [{"logprob": logprob}]}}
    return 200, json.dumps({"choices": [choice], "usage": {"prompt_tokens": prompt_tokens}}), {}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send(200, json.dumps({"data": [{"id": name} for name in self.server.models]}), {})

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        encoded = body["messages"][-1]["content"][0]["image_url"]["url"].partition(",")[2]
        sample = server.samples.get(Image.open(io.BytesIO(base64.b64decode(encoded))).tobytes())
        if self.path != "/v1/chat/completions":
            return self.send(404, "", {})
        if server.key and self.headers["Authorization"] != f"Bearer {server.key}":
            return self.send(401, f"bad key: {self.headers['Authorization']}", {})
        if not server.known.issuperset(body) and server.strict:
            return self.send(422, "unexpected field", {})
        if server.dialect in body and (fault := server.grammar_fault(body[server.dialect])):
            return self.send(400, fault, {})
        if sample is None:
            forced = str(body.get(server.dialect)).partition('root ::= "')[2].partition('"')[0]
            system = next((m["content"] for m in body["messages"] if m["role"] == "system"), server.system)
            return self.send(*completion(forced or "x", prompt_tokens=300 + len(system)))
        with server.lock:
            server.asked.append((sample.id, time.monotonic(), body))
            server.running += 1
            server.peak = max(server.peak, server.running)
        reply = server.behave(sample, body) or completion(f"<think></think>\n```latex\n{sample.latex}\n```")
        with server.lock:
            server.running -= 1
        return self.send(*reply)

    def send(self, status, text, headers):
        if status:  # Otherwise the connection just closes.
            self.send_response(status)
            for name, value in {"Content-Length": len(text.encode()), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *args):
        pass


@pytest.fixture
def server(easy, monkeypatch):
    """Knows the easy images by their pixels, and answers rightly unless `behave` has another reply."""
    monkeypatch.setattr("formula_kit.predict.client.FIRST_WAIT", 0.001)
    monkeypatch.delenv(KEY_VARIABLE, raising=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as mock:
        vars(mock).update(models=["served"], key=None, dialect=None, strict=False, asked=[], running=0, peak=0)
        mock.system = ""  # What its chat template says where a request has no system message.
        mock.known = {"model", "messages", "max_tokens", "stream", "temperature", "seed"}
        mock.samples = {load_image(sample.image).tobytes(): sample for sample in easy}
        mock.behave, mock.lock = lambda sample, body: None, threading.Lock()
        mock.grammar_fault = lambda grammar: None
        mock.handle_error = lambda *_: None  # A client that timed out has hung up.
        mock.url = f"http://127.0.0.1:{mock.server_port}"
        threading.Thread(target=mock.serve_forever, args=(0.01,), daemon=True).start()
        yield mock
        mock.shutdown()


@pytest.fixture
def scribble(server):
    """A sample whose image is no formula, so that the checker can neither confirm nor mend an answer."""
    image = Image.effect_mandelbrot((200, 60), (-2, -1, 1, 1), 20).point(lambda grey: 255 * (grey < 40))
    image.save(file := io.BytesIO(), "PNG")
    server.samples[load_image(file.getvalue()).tobytes()] = sample = Sample("scribble", "x", file.getvalue())
    return sample


def ask(server, samples, mode="greedy", **endpoint):
    return list(predict_samples(Endpoint(**{"url": server.url, **endpoint}), samples, Decoding(mode=mode)))


def in_turn(*replies):
    waiting = iter(replies)
    return lambda sample, body: next(waiting, None)


@pytest.mark.parametrize("suffix", ["", "/", "/v1", "/v1/chat/completions"])
def test_any_usual_form_of_the_address_works(server, easy, suffix):
    [prediction] = ask(server, easy[:1], url=server.url + suffix)
    assert (prediction.latex, round(prediction.confidence, 2)) == (easy[0].latex, 0.78)
    body = server.asked[0][2]
    assert (body["model"], body["temperature"]) == ("served", 0)
    assert body["messages"][0]["content"][1]["text"] == DEFAULT_PROMPT


def test_a_servers_answers_are_checked_and_mended_and_only_those_in_doubt_sampled_again(server, easy, scribble):
    wrong = {"s0": "x^3+y^2=7", "scribble": r"\frac{"}
    server.behave = lambda sample, body: sample.id in wrong and not body["temperature"] and completion(wrong[sample.id])
    predictions = ask(server, [*easy, scribble], mode="checked")
    assert [(p.latex, p.status) for p in predictions] == [*((s.latex, "verified") for s in easy), ("x", "doubtful")]
    assert {name for name, _, body in server.asked if body["temperature"]} == {"scribble"}


def test_a_model_that_is_lost_is_not_asked_for_candidates(server, scribble):
    server.behave = lambda sample, body: completion(r"\frac{", logprob=-30)
    assert (ask(server, [scribble], mode="checked")[0].status, len(server.asked)) == ("invalid", 1)


@pytest.mark.parametrize("dialect", ["structured_outputs", "ebnf", "guided_grammar", None])
@pytest.mark.parametrize("strict", [False, True])
def test_the_grammar_is_sent_only_in_a_dialect_that_the_server_obeys(server, easy, dialect, strict):
    server.dialect, server.strict = dialect, strict
    server.known.add(dialect)
    assert ask(server, easy[:1], mode="constrained")[0].latex == easy[0].latex
    sent = {key: value for key, value in server.asked[0][2].items() if "::=" in str(value)}
    grammar = {"grammar": export_grammar()} if dialect == "structured_outputs" else export_grammar()
    assert sent == ({dialect: grammar} if dialect else {})


def test_a_server_that_compiles_with_llguidance_gets_the_lark_grammar(server, easy):
    server.dialect = "ebnf"

    def fault(text):  # As llguidance 1.7 does, which vLLM pins. Later releases read our GBNF too.
        if text == export_grammar("gbnf"):
            return "invalid grammar"
        return LLMatcher.validate_grammar(grammar_from("ebnf", text), LLTokenizer("byte"))

    server.grammar_fault = fault
    assert ask(server, easy[:1], mode="constrained")[0].latex == easy[0].latex
    assert server.asked[0][2]["ebnf"] == export_grammar("lark")


@pytest.mark.parametrize("fields", [{"top_k", "min_p"}, {"generation_config"}, set()])
def test_candidates_undo_an_exports_greedy_defaults_in_words_that_the_server_takes(server, scribble, fields):
    server.strict, server.known = True, server.known | fields
    server.behave = lambda sample, body: not body["temperature"] and completion(r"\frac{")
    assert ask(server, [scribble], mode="checked")[0].latex == scribble.latex
    first, *sampled = (body for _, _, body in server.asked)
    assert len(sampled) == 4 and not fields & set(first)
    for body in sampled:
        settings = json.loads(body.get("generation_config", "{}")) | body
        assert (settings.get("top_k"), settings.get("min_p")) == ((50, 0) if fields else (None, None))


def test_a_server_that_replaces_the_trained_chat_template_is_refused(server, cli, easy, folder):
    server.system = SYSTEM
    refused = cli("predict", folder / "s0.png", "--endpoint", server.url)
    assert (refused.status, "--chat-template" in refused.err, server.asked) == (2, True, [])
    assert cli("predict", folder / "s0.png", "--endpoint", server.url, "--original-format").out == easy[0].latex + "\n"
    server.system = "You are a helpful assistant."  # Some models' own templates say so.
    assert ask(server, easy[:1])[0].latex == easy[0].latex


def test_the_original_format_is_asked_with_its_system_message(server, easy, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "internvl_chat"}')
    for name in (str(tmp_path), "OpenGVLab/InternVL3_5-1B", "OpenGVLab/InternVL3_5-1B-HF"):
        ask(server, easy[:1], model=name)
    assert [body["messages"][0]["content"] == SYSTEM for _, _, body in server.asked] == [True, True, False]


def test_a_predictor_probes_its_server_once(server, easy, monkeypatch):
    with Predictor(Endpoint(url=server.url), Decoding(mode="constrained")) as predictor:
        predictor.predict(easy[0].image)
        monkeypatch.delattr("formula_kit.predict.remote.RemoteBackend._probe")
        assert predictor.predict(easy[1].image).latex == easy[1].latex


def test_a_predictor_hands_over_the_checkers_rendering(server, easy):
    with Predictor(Endpoint(url=server.url)) as predictor:
        prediction, checked = predictor.predict_checked(easy[0].image)
    assert (prediction.status, checked.rendering.png) == ("verified", easy[0].image)


def several(server, samples, replies, mode):
    """Each model gives its one reply to every image."""
    server.behave = lambda sample, body: completion(replies[int(body["model"])])
    models = [Endpoint(url=server.url, model=str(number)) for number in range(len(replies))]
    return list(predict_samples(models, samples, Decoding(mode=mode, candidates=0)))


@pytest.mark.parametrize("mode", ["greedy", "checked"])
def test_of_several_models_the_answer_that_fits_the_image_beats_the_majority(server, easy, mode):
    [prediction] = several(server, easy[:1], [r"\int f", r"\int f", easy[0].latex, "{"], mode)
    assert (prediction.latex, prediction.status, prediction.models) == (easy[0].latex, "verified", 4)


@pytest.mark.parametrize("mode", ["greedy", "checked"])
def test_where_none_fits_the_commonest_picture_wins_however_it_is_spelt(server, scribble, mode):
    [prediction] = several(server, [scribble], ["{", "{", "{", "a+b", r"a\le b", r"a \leq{b}"], mode)
    assert (prediction.latex, prediction.status) == (r"a\le b", "doubtful")


def test_several_models_are_recorded_and_refused_in_hosted_mode(server, cli, folder, tmp_path):
    command = "predict", folder, "--endpoint", server.url, "--model", "a", "--model", "b", "--out", tmp_path / "out"
    assert "the host runs one model" in cli(*command, "--mode", "hosted").err
    assert cli(*command).status == 0
    rows = map(json.loads, (tmp_path / "out" / "predictions.jsonl").read_text().splitlines())
    assert {(row["mode"], row["models"]) for row in rows} == {("checked", 2)}
    assert {body["model"] for _, _, body in server.asked} == {"a", "b"}


def test_the_grammar_is_asked_for_only_where_an_answer_does_not_compile(server, easy, scribble):
    server.dialect = "ebnf"
    server.behave = lambda sample, body: sample is scribble and "ebnf" not in body and completion("}")
    assert [p.latex for p in ask(server, [easy[0], scribble], mode="checked")] == [easy[0].latex, scribble.latex]
    assert [name for name, _, body in server.asked if "ebnf" in body] == ["scribble"]


def test_without_the_packages_of_papers_a_formula_that_needs_them_is_kept(server, scribble, monkeypatch):
    monkeypatch.setattr("formula_kit.render.programs.find_files", lambda names: ())
    server.dialect, latex = "ebnf", r"\mathscr{L}\coloneqq\text{面积}"
    server.behave = lambda sample, body: completion(r"\int" if "ebnf" in body else latex)
    [prediction] = ask(server, [scribble], mode="checked")
    assert (prediction.latex, prediction.status) == (latex, "invalid")


@pytest.mark.skipif(bool(missing_packages(PAPER)), reason="the TeX packages of papers are not installed")
@pytest.mark.parametrize("style", ["paper", None])
def test_a_papers_formula_is_not_forced_into_the_grammar(server, cli, easy, tmp_path, style):
    latex = r"\mathscr{L}=\text{面积}"
    (tmp_path / "a.png").write_bytes(png := render(latex, style=PAPER).png)
    (tmp_path / "data.jsonl").write_text(json.dumps({"id": "a", "image": "a.png", "style": style}))
    server.samples[load_image(png).tobytes()] = replace(easy[0], latex=latex)
    server.dialect, server.behave = "ebnf", lambda sample, body: "ebnf" in body and completion("L")
    assert cli("predict", tmp_path / "data.jsonl", "--endpoint", server.url, "--out", tmp_path / "out").status == 0
    row = (tmp_path / "out" / "predictions.jsonl").read_text(encoding="utf-8")
    assert "面积" in row and json.loads(row)["latex"] == latex
    assert json.loads(row)["status"] in (("verified",) if style else ("verified", "aligned", "doubtful"))


def test_hosted_mode_asks_for_no_more_than_the_hosts_tokens(server, easy):
    list(predict_samples(Endpoint(url=server.url), easy[:1], Decoding(mode="hosted", max_new_tokens=32_768)))
    assert server.asked[0][2]["max_tokens"] == 1024


def test_an_image_that_changed_is_not_resumed_with_its_old_answer(server, easy, folder, tmp_path):
    data = tmp_path / "data.jsonl"
    data.write_text("".join(json.dumps({"image": str(folder / f"s{n}.png")}) + "\n" for n in (0, 2)))
    server.behave = lambda sample, body: sample.id == "s2" and (500, "", {})
    job = {"model": Endpoint(url=server.url, retries=0), "settings": Decoding(mode="greedy")}
    assert predict_dataset(data, tmp_path / "out", **job).statuses == {"unchecked": 1, "unanswered": 1}
    (folder / "s0.png").write_bytes(easy[1].image)
    with pytest.raises(FormulaKitError, match="other settings or inputs"):
        predict_dataset(data, tmp_path / "out", **job)


def test_concurrency_is_used_and_bounded(server, easy):
    three = threading.Barrier(3, timeout=20)
    server.behave = lambda sample, body: three.wait() and time.sleep(0.05)
    assert [p.latex for p in ask(server, easy, concurrency=3)] == [sample.latex for sample in easy]
    assert server.peak == 3


def test_passing_faults_are_retried(server, easy):
    server.behave = in_turn((503, "", {}), (0, "", {}), (200, "<html>", {}), (429, "", {"Retry-After": "soon"}))
    assert ask(server, easy[:1])[0].latex == easy[0].latex
    assert len(server.asked) == 5


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_respected(server, easy, as_date):
    def behave(sample, body):
        wait = formatdate(time.time() + 2, usegmt=True) if as_date else "1"
        return (429, "", {"Retry-After": wait}) if len(server.asked) == 1 else None

    server.behave = behave
    assert ask(server, easy[:1])[0].latex == easy[0].latex
    assert server.asked[1][1] - server.asked[0][1] >= 1


def test_a_silent_server_times_out(server, easy):
    released = threading.Event()
    server.behave = lambda sample, body: released.wait(30) and None
    [prediction] = ask(server, easy[:1], timeout=1.5, retries=0)
    released.set()
    assert (prediction.status, prediction.reason) == ("unanswered", f"{server.url}/v1: no reply in 1.5 seconds")


@pytest.mark.parametrize(
    ("reply", "status", "latex"),
    [
        ((400, "image too large", {}), "failed", ""),
        ((200, '{"choices": []}', {}), "unanswered", ""),
        ((429, "", {"Retry-After": "86400"}), "unanswered", ""),
        ((307, "", {"Location": "/moved"}), "unanswered", ""),
        (completion(None), "unchecked", ""),
        (completion(r"\frac{a}{b", "length"), "truncated", r"\frac{a}{b}"),
        (completion("{x" + "+1" * 200, "length"), "loop", "{x+1}"),
    ],
)
def test_a_bad_reply_spoils_only_its_image_and_is_not_asked_for_again(server, easy, reply, status, latex):
    server.behave = lambda sample, body: sample.id == "s1" and reply
    first, second = ask(server, easy[:2], mode="constrained", concurrency=1)
    assert (first.latex, second.status, second.latex, len(server.asked)) == (easy[0].latex, status, latex, 2)


def test_the_same_command_asks_again_only_about_unanswered_images(server, cli, easy, folder, tmp_path):
    server.behave = lambda sample, body: sample.id == "s2" and (500, "overloaded", {})
    command = "predict", folder, "--out", tmp_path / "out", "--endpoint", server.url, "--retries", "1"
    outcome = cli(*command)
    assert (outcome.status, "s2: " in outcome.err, "status 500 overloaded" in outcome.err) == (1, True, True)
    server.behave, server.asked = lambda sample, body: None, []
    assert cli(*command).status == 0
    assert [name for name, _, _ in server.asked] == ["s2"]
    assert score(tmp_path / "out", easy).hash_rate == 100


def test_a_server_that_dies_stops_the_job_and_its_answers_are_kept(server, easy, tmp_path):
    (images := tmp_path / "images").mkdir()
    for number in range(40):
        (images / f"{number}.png").write_bytes(easy[0].image)
    server.behave = lambda sample, body: len(server.asked) > 5 and (0, "", {})
    job = {"model": Endpoint(url=server.url, concurrency=1, retries=0), "settings": Decoding(mode="greedy")}
    with pytest.raises(FormulaKitError, match="the same command will resume"):
        predict_dataset(images, tmp_path / "out", **job)
    assert len(server.asked) == 5 + 8
    server.behave, server.asked = lambda sample, body: None, []
    assert predict_dataset(images, tmp_path / "out", **job).statuses == {"unchecked": 40}
    assert len(server.asked) == 35


def test_a_killed_job_resumes_where_it_was(server, easy, tmp_path):
    (images := tmp_path / "images").mkdir()
    for number in range(20):
        (images / f"{number}.png").write_bytes(easy[number % len(easy)].image)
    options = ["--endpoint", server.url, "--mode", "greedy", "--concurrency", "1", "--out", tmp_path / "out"]
    command = [sys.executable, "-m", "formula_kit", "predict", images, *options]
    server.behave = lambda sample, body: child.kill() if len(server.asked) == 18 else None
    with subprocess.Popen(command) as child:
        assert child.wait() == -9
    assert not (tmp_path / "out" / "predictions.jsonl").exists()
    subprocess.run(command, check=True)
    assert len(server.asked) == 18 + 4  # The first window of 16 was saved.
    assert score(tmp_path / "out", images).hash_rate == 100


def test_the_key_is_sent_and_never_shown_or_stored(server, cli, folder, tmp_path, monkeypatch, caplog):
    caplog.set_level("DEBUG")
    command = "predict", folder, "--out", tmp_path / "out", "--endpoint", server.url, "--mode", "greedy"
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    server.key = "another"
    refused = cli(*command)
    assert (refused.status, KEY_VARIABLE in refused.err) == (2, True)
    server.key, server.behave = KEY, in_turn((400, f"you sent {KEY}", {}))
    done = cli(*command)
    assert (done.status, "you sent [key]" in done.err) == (1, True)
    stored = "".join(file.read_text() for file in (tmp_path / "out").iterdir())
    assert KEY not in refused.err + done.err + done.out + stored + caplog.text


def test_unusable_endpoints_are_refused_in_one_line(server, easy):
    server.models = ["a", "b"]
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        causes = {
            server.url: "lists a, b; name one with --model",
            server.url.removeprefix("http://"): "must be an address such as",
            server.url.replace("//", "//me:secret@"): "must not hold a password",
            f"http://127.0.0.1:{deaf.getsockname()[1]}": "refused",
        }
        for url, cause in causes.items():
            with pytest.raises(FormulaKitError, match=cause):
                ask(server, easy, url=url, retries=1)
    with pytest.raises(FormulaKitError, match="check --endpoint and --model"):
        ask(server, easy, url=server.url + "/elsewhere", model="a")


def test_a_server_is_driven_without_torch(server, folder):
    code = "import sys; sys.modules.update(torch=None, transformers=None)\n"
    code += "from formula_kit.cli.main import main; sys.exit(main())"
    command = [sys.executable, "-c", code, "predict", folder / "s0.png", "--endpoint", server.url]
    outcome = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (outcome.returncode, outcome.stdout) == (0, "x^2+y^2=1\n"), outcome.stderr


def test_transformers_serve_gives_the_local_answers(nano, easy, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", str(NANO), "--device", "cpu"]
    command += ["--dtype", "float32", "--host", "127.0.0.1", "--port", str(port)]
    offline = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
    log = tmp_path / "server.log"
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output, env=offline) as process:
        try:
            deadline = time.monotonic() + 240
            while not _is_up(port):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.3)
            endpoint = Endpoint(url=f"http://127.0.0.1:{port}", model=str(NANO), concurrency=2)
            for mode in ("greedy", "checked"):
                settings = Decoding(mode=mode, max_new_tokens=60)
                served, local = (list(predict_samples(model, easy, settings)) for model in (endpoint, nano))
                assert [(p.latex, p.status) for p in served] == [(p.latex, p.status) for p in local]
            # `nano` is an export, so the server's defaults make sampling greedy.
            with Predictor(endpoint, Decoding(max_new_tokens=12, candidates=6)) as predictor:
                [found] = predictor._backends[0].alternatives([Image.effect_noise((90, 30), 90)], [Answer("")])
            assert len(set(found)) > 1
        finally:
            process.kill()


def _is_up(port):
    try:
        return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
    except httpx.TransportError:
        return False

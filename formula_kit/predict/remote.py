"""Answers from an OpenAI-compatible server, such as vLLM, SGLang, LMDeploy or `transformers serve`."""

import base64
import io
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

from PIL import Image
from pydantic import ValidationError

from formula_kit.dataset import DEFAULT_PROMPT
from formula_kit.errors import FormulaKitError
from formula_kit.model.chat import SYSTEM
from formula_kit.model.checkpoint import PROMPT_FILE, read_habits
from formula_kit.predict.client import Client, Rejected, Unanswered
from formula_kit.predict.completion import Completion
from formula_kit.predict.finishing import finish_reply
from formula_kit.predict.loops import LoopGuard
from formula_kit.predict.prediction import Answer
from formula_kit.predict.probing import Fields, grammar_fields, is_original, refuse_replaced_template, sampling_fields
from formula_kit.predict.settings import Decoding, Endpoint

_GIVE_UP_AFTER = 8  # Images in a row that got no reply.
_CANDIDATE_TEMPERATURE = 0.8
_BLANK, _BRIEFLY = Image.new("RGB", (64, 64), "white"), {"temperature": 0, "max_tokens": 8}


class RemoteBackend:
    def __init__(self, client: Client, endpoint: Endpoint, settings: Decoding) -> None:
        self._client, self._settings, self._concurrency = client, settings, endpoint.concurrency
        self.window = 16 * endpoint.concurrency
        self._lock = threading.Lock()
        self._failures = 0
        self._halted: str | None = None
        try:
            self._model = endpoint.model or self._only_model()
            saved = Path(self._model) / PROMPT_FILE
            self._prompt = endpoint.prompt or (read_habits(saved).prompt if saved.is_file() else DEFAULT_PROMPT)
            self._system = SYSTEM if endpoint.original_format or is_original(self._model) else None
            plain = self._ask(_BLANK, _BRIEFLY, self._system)
        except (Rejected, Unanswered) as error:
            raise FormulaKitError(str(error)) from None
        if self._system is None:
            refuse_replaced_template(self._probe, plain, client.name)
        self._logprobs = {"logprobs": True} if self._probe({"logprobs": True}, None) else {}

    @property
    def takes_grammar(self) -> bool:
        return not self._halted and bool(self._grammar)

    @cached_property
    def _grammar(self) -> Fields:
        return grammar_fields(self._probe)

    @cached_property
    def _sampling(self) -> Fields:
        return {"temperature": _CANDIDATE_TEMPERATURE, **sampling_fields(self._probe)}

    def identity(self) -> object:
        # Not the address: a server that is started again often gets another.
        return {"served": self._model, "prompt": self._prompt}

    def answers(self, images: Sequence[Image.Image], *, grammar: bool) -> list[Answer]:
        # Raised only now, so that the answers that came before the server failed have been saved.
        if self._halted:
            raise FormulaKitError(f"{self._halted}; the same command will resume")
        # The hosted evaluator samples with the checkpoint's settings, which are a server's defaults too.
        options = {"seed": self._settings.seed} if self._settings.mode == "hosted" else {"temperature": 0}
        fields = {**options, **(self._grammar if grammar else {})}
        return self._map(lambda image: self._answer(image, fields), images)

    def alternatives(self, images: Sequence[Image.Image], answers: Sequence[Answer]) -> list[list[str]]:
        if self._halted:
            return [[] for _ in images]
        count, first = self._settings.candidates, self._settings.seed
        # One request for each sample, because not every server takes `n`.
        asks = [(image, {**self._sampling, "seed": first + i}) for image in images for i in range(count)]
        found = self._map(lambda ask: self._answer(*ask), asks)
        return [[a.latex for a in found[at : at + count] if a.latex] for at in range(0, len(found), count)]

    def _map[T, R](self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        # `ordered_map` would idle behind one slow reply, and wait for every retry after an interruption.
        pool = ThreadPoolExecutor(self._concurrency)
        try:
            return list(pool.map(function, items))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _answer(self, image: Image.Image, options: Mapping[str, Any]) -> Answer:
        if self._halted:
            return Answer("", "unanswered", reason=self._halted)
        try:
            reply = self._ask(image, {**self._logprobs, **options}, self._system)
        except Rejected as error:
            return Answer("", "failed", reason=str(error))
        except (Unanswered, FormulaKitError) as error:
            with self._lock:
                self._failures += 1
                if isinstance(error, FormulaKitError) or self._failures >= _GIVE_UP_AFTER:
                    self._halted = str(error)
            return Answer("", "unanswered", reason=str(error))
        with self._lock:
            self._failures = 0
        return finish_reply(reply.text, LoopGuard(image), self._settings, reply.is_cut, reply.probability)

    def _ask(self, image: Image.Image, options: Mapping[str, Any], system: str | None) -> Completion:
        file = io.BytesIO()
        image.save(file, "PNG", compress_level=1, icc_profile=None)
        picture = {"url": f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"}
        content = [{"type": "image_url", "image_url": picture}, {"type": "text", "text": self._prompt}]
        opening = [{"role": "system", "content": system}] if system else []
        body = {
            "model": self._model,
            "messages": [*opening, {"role": "user", "content": content}],
            "max_tokens": self._settings.budget,
            "stream": False,
        }
        try:
            return Completion.model_validate(self._client.request("chat/completions", {**body, **options}))
        except ValidationError:
            raise Unanswered(f"{self._client.name}: the reply is not a chat completion") from None

    def _only_model(self) -> str:
        listing = self._client.request("models")
        models = listing.get("data") if isinstance(listing, dict) else None
        names = [str(m["id"]) for m in models if isinstance(m, dict) and "id" in m] if isinstance(models, list) else []
        if len(names) != 1:
            raise FormulaKitError(
                f"{self._client.name} lists {', '.join(names[:8]) or 'no model'}; name one with --model"
            )
        return names[0]

    def _probe(self, fields: Mapping[str, Any], system: str | None) -> Completion | None:
        try:
            return self._ask(_BLANK, {**_BRIEFLY, **fields}, system)
        except (Rejected, Unanswered):
            return None

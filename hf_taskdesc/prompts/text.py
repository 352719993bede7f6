"""Encode any episode for any causal language model, through its chat template and its tokenizer."""

from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain
from os.path import commonprefix
from pathlib import Path

from transformers import GenerationConfig, PreTrainedTokenizerBase

from data_builders import reasoning, wording
from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from data_builders.messages import Message, as_messages, calls_of, reasoning_of, said, text_of
from data_builders.support.files import packaged, read_text
from data_builders.wording import Role
from hf_taskdesc.prompts.chat import Rendered, rendered
from hf_taskdesc.prompts.encoding import Encoded, Encoding, Prompt, listed_ends
from hf_taskdesc.prompts.escaping import Escaper
from hf_taskdesc.prompts.template import ChatTemplate
from hf_taskdesc.scoring.replies import reply_length
from hf_taskdesc.scoring.tool_calls import in_order_of
from hf_taskdesc.settings.built_ins import MARK
from hf_taskdesc.settings.predictor_parts import PromptSettings

_WHICH_TASK = "Which task is this?"


class TextEncoding(Encoding):
    """An encoding as text, in a chat template: the model's own, the user's, `plain` or `vicuna`."""

    name = "text"

    def __init__(self, tokenizer: PreTrainedTokenizerBase, settings: PromptSettings, max_length: int) -> None:
        super().__init__(tokenizer, settings, max_length)
        if not tokenizer.is_fast:
            raise TaskDescError("This model has no fast tokenizer, which is needed to find the answers' tokens.")
        self.form, self._source = _chosen_template(tokenizer, settings)
        self.template, self.is_trained_on = ChatTemplate(tokenizer, self._source), MARK in tokenizer.init_kwargs
        self._special = {id: token.content for id, token in tokenizer.added_tokens_decoder.items() if token.special}
        self._added = {id: token.content for id, token in tokenizer.added_tokens_decoder.items()}
        # DeepSeek's marks of a turn are added tokens, but no special ones.
        self._marks = self._special | {
            id: word for id, word in self._added.items() if _is_mark_of_a_turn(word, self.template.sample)
        }
        self._escaper = Escaper(self._marks.values())
        ending = tokenizer(self.template.end.strip(), add_special_tokens=False).input_ids
        self.turn_end = next((id for id in ending[-1:] if id in self._added), None)
        self.may_think = self.template.may_think

    @property
    def remarks(self) -> Collection[str]:
        return self.template.remarks

    def begin_training(self) -> None:
        super().begin_training()
        self.tokenizer.init_kwargs[MARK] = self.form
        if self._source:  # it is saved with the model, so that stock tools prompt that as we do
            self.tokenizer.chat_template = self._source

    def end_tokens(self, generation_config: GenerationConfig) -> set[int]:
        return {self.tokenizer.eos_token_id, *listed_ends(generation_config)} - {None}

    def stop_token(self, generation_config: GenerationConfig) -> int | None:
        ends = listed_ends(generation_config) or [self.tokenizer.eos_token_id]
        if self.turn_end in ends:
            return None
        return self.tokenizer.eos_token_id if self.tokenizer.eos_token_id in ends else ends[0]

    def decode(self, token_ids: Sequence[int]) -> str:
        kept = [id for id in token_ids if id not in self._special or reasoning.is_mark(self._special[id])]
        return self.tokenizer.decode(kept, skip_special_tokens=False, clean_up_tokenization_spaces=False)

    def sequence(self, episode: Episode, task_label: bool) -> Encoded:
        whole = self._rendered(episode, self._messages(episode))
        text, stretches, trailer = whole.reply.text, whole.stretches, whole.reply.trailer
        if task_label:  # its turn follows the answer as that was written, even where a template would then rewrite it
            before = [said("user", "?"), said("assistant", "?", part=Role.EXAMPLE_ANSWER)]
            turns = [*before, *self._escaper.messages(as_messages([(_WHICH_TASK, episode.task)]))]
            label = rendered(self.template, turns, ())
            start = max(stop for stop, role in label.stretches if role == Role.EXAMPLE_ANSWER)
            asked, text = len(text) + label.reply.start - start, text + label.reply.text[start:]
            stretches = [*stretches, (asked, Role.QUERY), (len(text), Role.LABEL)]
        encoded = self._tokenise(text + trailer.rstrip(), stretches)
        return replace(encoded, rewritten=whole.rewritten)

    def parts(self, episode: Episode, task_label: bool = False) -> list[Episode]:
        if self._surely_fits(episode) or (not task_label and self._fits_whole(episode)):
            return [episode]
        found, own, encoded = [episode], wording.own_messages(episode), self.encode(episode, task_label)
        waiting, room = list(encoded.rewritten), self.max_length - len(encoded) - self.template.markup
        while waiting:
            reply = own[waiting[-1]]
            # A reply right after the user's is the only one of its part, which is then no longer than the whole.
            if own[waiting[-1] - 1]["role"] == "user" and len((reasoning_of(reply) + text_of(reply)).encode()) <= room:
                found.append(wording.with_only(episode, [waiting.pop()]))
            else:
                found.append(wording.with_only(episode, waiting))
                waiting = list(self.encode(found[-1], task_label).rewritten)
        return found[::-1]

    def question(self, episode: Episode, candidates: bool) -> Prompt:
        messages = wording.to_send(self._messages(episode))  # a prompt needs no search for its earlier replies
        reply = self._rendered(episode, messages).reply
        # The markup before a plain answer's words, such as gpt-oss's final channel or empty reasoning.
        words, lead = messages[-1]["content"].strip(), ""
        if not (episode.tools or calls_of(messages[-1]) or reasoning_of(messages[-1])):
            written = reply.text[reply.start :].removesuffix(self.template.end).rstrip()
            lead = written.removesuffix(words).rstrip(" ") if written.endswith(words) else ""
        if candidates:
            return self._ranking(episode, messages, reply.text[: reply.start] + lead)

        # A model that was trained here has learnt to write that markup. Any other is left to reason, but only where
        # we know the marks that tell its answer from its reasoning.
        prompt, is_direct = reply.agreed, True
        if not self.is_trained_on:
            prompt = reply.prompt + (lead if lead.strip() and not reasoning.occurs_in(lead) else "")
            is_direct = not reasoning.occurs_in(lead)
        input_ids, answered = self._ids(prompt), self._ids(reply.text)
        is_drafted = is_direct and not episode.worked and answered[: len(input_ids)] == input_ids
        answer = answered[len(input_ids) :] if is_drafted and len(answered) <= self.max_length else []
        length = reply_length(episode, self.settings)
        if not (self.settings.max_new_tokens or episode.worked):
            # That length goes by bytes. All that must fit is the right reply, in tokens.
            needed = len(answered) - len(self._ids(reply.text[: reply.start]))
            length = max(needed, min(length + len(reasoning_of(messages[-1])), self.max_length - len(input_ids)))
        return Prompt(input_ids, length, reply_start=reasoning.left_open(prompt), answer=answer)

    def writes_calls(self, episode: Episode, raw: str) -> bool:
        *messages, reply = self._messages(episode)
        calls = [{**call, "function": in_order_of(raw, call["function"])} for call in reply.get("tool_calls", ())]
        if not calls:  # they are in its content, as JSON
            return False
        right = self.template.last_reply([*messages, said("assistant", "", tool_calls=calls)], episode.tools)
        written = self.decode(self._ids(right.text[right.start :].removesuffix(self.template.end)))
        written, given = ((reasoning.final_part(text) or text).strip() for text in (written, raw))
        # Words may come before the calls, but another call may not.
        opening, before = written.partition(calls[0]["function"]["name"])[0].strip(), given.removesuffix(written)
        return given.endswith(written) and (opening not in before if opening else not before)

    def _messages(self, episode: Episode) -> list[Message]:
        return self.template.respelt(self._escaper.messages(wording.conversation(episode)))

    def _rendered(self, episode: Episode, messages: Sequence[Message]) -> Rendered:
        return rendered(self.template, messages, self._escaper.value(episode.tools), len(episode.description.strip()))

    def _ranking(self, episode: Episode, messages: list[Message], opening: str) -> Prompt:
        """Tokenised apart, an answer could gain a space token, or fail to merge with the end of the prompt."""
        tools, alone, whole = self._escaper.value(episode.tools), self._ids(opening), []
        for choice in episode.choices:
            is_own = choice == episode.answers[0] and len(episode.choices) == 1
            reply = messages[-1:] if is_own else self._escaper.messages([said("assistant", choice)])
            whole.append(self._ids(self.template.through_reply([*messages[:-1], *reply], tools)[0]))
        shared = len(commonprefix([alone, *whole]))
        return Prompt(alone[:shared], max(map(len, whole)) - shared, [ids[shared:] for ids in whole])

    def _surely_fits(self, episode: Episode) -> bool:
        """Tell without rendering that one plain exchange fits, since no text has more tokens than bytes."""
        if episode.examples or episode.fixed_turns or episode.earlier_turns or episode.conversation or episode.tools:
            return False
        texts = [episode.description, episode.task, episode.query, *episode.user_messages, episode.answers[0]]
        return bool(texts[-1].strip()) and len("".join(texts).encode()) + 2 * self.template.markup <= self.max_length

    def _fits_whole(self, episode: Episode) -> bool:
        """Tell without tokenising, in the same way, that a conversation fits and that no reply of it is rewritten."""
        if len(str(episode).encode()) > self.max_length:  # it would probably be rendered in vain
            return False
        whole = self._rendered(episode, self._messages(episode))
        text, start = whole.reply.text + whole.reply.trailer, whole.reply.start
        has_both = text[:start].strip() and whole.reply.text[start:].strip()
        return bool(has_both) and not whole.rewritten and len(text.encode()) < self.max_length

    def _ids(self, escaped: str) -> list[int]:
        return self._tokenise(escaped, []).input_ids

    def _tokenise(self, escaped: str, stretches: list[tuple[int, Role]]) -> Encoded:
        """Tokenise the text at once. A token has the role of the stretch in which it ends, or else is markup."""
        text = self._escaper.restored(escaped)
        ends, kinds = [stop for stop, _ in stretches], [*(role for _, role in stretches), Role.OPENING]
        tokens = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        input_ids, roles = list[int](), list[int]()
        for id, (start, stop) in zip(tokens.input_ids, tokens.offset_mapping, strict=True):
            ids = [id]
            if id in self._marks and text[start:stop] != escaped[start:stop]:
                ids = self._spelt_out(text[start:stop], id in self._special)
            elif id in self._added:  # Phi-3's end of turn swallows the newline after it
                stop = start + len(text[start:stop].rstrip() or text[start:stop])
            input_ids += ids
            roles += [kinds[bisect_left(ends, stop)]] * len(ids)
        return Encoded(input_ids, roles)

    def _spelt_out(self, word: str, is_special: bool) -> list[int]:
        """A tokenizer can be told to split only its special tokens."""
        pieces = [word] if is_special else [word[: len(word) // 2], word[len(word) // 2 :]]
        return list(chain(*self.tokenizer(pieces, add_special_tokens=False, split_special_tokens=True).input_ids))


def _is_mark_of_a_turn(token: str, sample: str) -> bool:
    return token.startswith(("<", "[")) and token in sample and not reasoning.is_mark(token)


def _chosen_template(tokenizer: PreTrainedTokenizerBase, settings: PromptSettings) -> tuple[str, str | None]:
    """Return the format's name, and its template unless that is the tokenizer's."""
    if settings.chat_template_path:
        if settings.prompt_format not in ("auto", "chat"):
            raise TaskDescError(f"Choose one of chat_template_path and prompt_format: {settings.prompt_format}.")
        return "chat", read_text(Path(packaged(settings.chat_template_path)).expanduser(), "utf-8")
    form = settings.prompt_format
    if form == "auto":
        form = tokenizer.init_kwargs.get(MARK) or ("chat" if tokenizer.chat_template else "plain")
    if form == "chat":
        return form, None
    if tokenizer("a").input_ids[:1] != [tokenizer.bos_token_id]:
        return form, wording.TEMPLATES[form]
    # Llama's tokenizer puts a space before a text, but not after a start token that is written in the text.
    wanted = [tokenizer.bos_token_id, *tokenizer("a", add_special_tokens=False).input_ids]
    is_spaced = tokenizer(f"{tokenizer.bos_token}a", add_special_tokens=False).input_ids != wanted
    return form, ('{{ bos_token + " " }}' if is_spaced else "{{ bos_token }}") + wording.TEMPLATES[form]

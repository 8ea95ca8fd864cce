"""What a model is given depends on its own window, and not on the models that came before it."""

import asyncio
import random
import re

import pytest

from agent_worker.tools.tool import Effect, Tool, ToolResult
from anabranch.testing.steps import Call, Finish, Refuse
from shared.text import estimate_tokens
from tests.agent_worker.test_memory import chat_of, is_summary, summarise_by_tags
from tests.support.stack import Stack, sent, stack_settings
from tests.support.waiting import eventually

WINDOWS = {"small": 1000, "medium": 2000, "large": 128_000}


@pytest.fixture(scope="module")
async def shared_stack(new_settings, scripted_model):
    url = scripted_model.url
    models = {name: {"base_url": url, "context_window": size} for name, size in WINDOWS.items()}
    settings = await new_settings(**stack_settings(scripted_model), models=models, user_turns_per_minute=1000)
    async with Stack(settings) as stack:
        await stack.add_gateway()
        await stack.add_worker()
        yield stack


@pytest.fixture(autouse=True)
def summaries_list_tags(model):
    model.respond = summarise_by_tags


def summary_and_rest(request):
    messages = sent(request)
    if messages[0][1].startswith("Summary of"):
        return messages[0][1], messages[2:]
    return None, messages


def summary_calls(model):
    return [each for each in model.requests if is_summary(each.body)]


async def test_a_turn_on_a_small_model_costs_a_large_one_nothing_on_any_branch(user, model):
    turns = await chat_of(user, range(40), model="large")
    chat_id, before = turns[0].chat_id, sent(model.requests[-1])
    small = await user.ask("briefly", chat_id=chat_id, model="small")
    assert small.of("memory_compacted")
    model.requests.clear()

    await user.ask("and now?", chat_id=chat_id, model="large")
    await user.regenerate(small.answer_id, model="large")
    await user.edit(small.question_id, "at length", model="large")
    assert [sent(each)[: len(before)] for each in model.requests] == [before] * 3


async def test_switching_between_models_makes_no_summary_again(user, model):
    chat_id = (await chat_of(user, range(16), model="large"))[0].chat_id
    model.respond = lambda body: "ok"
    for name in WINDOWS:
        await user.ask("hm", chat_id=chat_id, model=name)
    assert {each.body["model"] for each in summary_calls(model)} == {"small", "medium"}
    model.requests.clear()
    for name in [*WINDOWS] * 2:
        await user.ask("hm", chat_id=chat_id, model=name)
    assert summary_calls(model) == []


async def test_a_summary_that_one_provider_forced_is_not_given_to_another_model(user, model):
    chat_id = (await chat_of(user, "abcdefgh", model="large"))[0].chat_id
    before = sent(model.requests[-1])
    model.script(Refuse(400, "This model's maximum context length is 500 tokens"))
    assert (await user.ask("same stated window", chat_id=chat_id, model="scripted")).of("memory_compacted")
    await user.ask("well?", chat_id=chat_id, model="large")
    assert sent(model.requests[-1])[: len(before)] == before


async def test_a_summary_of_unknown_budget_stands_only_for_what_is_out_of_reach(stack, user, model):
    turns = await chat_of(user, range(70), model="large")
    before = sent(model.requests[-1])
    as_the_first_release_did = """
        INSERT INTO summaries (message_id, content) SELECT id, '#0 #old' FROM chat_messages WHERE uid = $1
    """
    await stack.sql.execute(as_the_first_release_did, turns[-10].answer_id)
    await user.ask("well?", chat_id=turns[0].chat_id, model="large")
    assert sent(model.requests[-1])[: len(before)] == before
    await user.ask("well?", chat_id=turns[0].chat_id, model="small")
    assert {"#0", "#old", "#64"} <= set(summary_and_rest(model.requests[-1])[0].split())


@pytest.mark.parametrize("seed", [1, 2])
async def test_each_model_is_given_as_much_of_the_path_as_its_window_holds(user, model, seed):
    dice = random.Random(seed)
    chat_id = (await chat_of(user, range(100, 110), model="large"))[0].chat_id
    summarised = set()
    for step in range(45):
        name, question = dice.choice(list(WINDOWS)), f"#{step} " + "words " * dice.randint(1, 60)
        recent = dice.choice([each for each in await user.messages(chat_id) if each["role"] == "user"][-5:])
        match dice.choices(["send", "edit", "regenerate", "stop"], [7, 1, 1, 1])[0]:
            case "send":
                turn = await user.ask(question, chat_id=chat_id, model=name)
            case "edit":
                turn = await user.edit(recent["id"], question, model=name)
            case "regenerate":
                turn = await user.regenerate(recent["id"], model=name)
            case "stop":
                await stop_a_turn(user, model, question, chat_id=chat_id, model_name=name, keep=step % 2 == 0)
                continue

        path = [(each["role"], each["content"]) for each in await user.messages(chat_id) if each["in_memory"]]
        path.pop()
        budget = turn.result["memory"]["budget"]
        summary, rest = summary_and_rest(model.requests[-1])
        assert rest == path[-len(rest) :] and tokens_of(sent(model.requests[-1])) <= budget
        if tokens_of(path) <= budget:
            assert (summary, rest) == (None, path)
            continue
        summarised.add(name)
        left_out = path[: -len(rest)]
        assert re.findall(r"#\d+", summary) == re.findall(r"#\d+", str(left_out))
        # Room is left for the turns to come, but one more exchange would take it past half of the budget.
        assert tokens_of(left_out[-2:] + rest) > budget / 2
    assert summarised == {"small", "medium"}


def tokens_of(messages):
    return sum(4 + estimate_tokens(text or "") for _, text in messages)


async def stop_a_turn(user, model, question, *, chat_id, model_name, keep):
    model.respond = lambda body: summarise_by_tags(body) if is_summary(body) else ["So", asyncio.Event()]
    async with user.start(question, chat_id=chat_id, model=model_name) as turn:
        await turn.until_answer("So")
        await user.abort(turn.turn_id, keep=keep)
    model.respond = summarise_by_tags


@pytest.mark.parametrize("word", ["воспоминание", "जानकारी", "기억합니다"])
async def test_a_summary_that_does_not_fit_is_made_again_shorter(user, model, word):
    def obedient(body):
        if asked := re.search(r"at most (\d+) words", body["messages"][0]["content"]):
            return f"{word} " * (int(asked[1]) - 1) + "END"
        return "filler " * 40

    model.respond = obedient
    turns = await chat_of(user, range(8), model="small")
    summary, _ = summary_and_rest(model.requests[-1])
    assert summary.endswith(f"{word} END")
    assert tokens_of(sent(model.requests[-1])) <= turns[-1].result["memory"]["budget"]


async def test_a_summary_that_the_provider_cut_off_is_made_again(user, model):
    chat_id = (await chat_of(user, range(7), model="large"))[0].chat_id
    model.script(["#0 and th", Finish("length")])
    await user.ask("well?", chat_id=chat_id, model="small")
    assert "#0 #1" in summary_and_rest(model.requests[-1])[0]


class Pager:
    """A tool whose pages are as large as it is told they may be. It notes what the model had seen."""

    def __init__(self):
        self.pages, self.seen = {}, []
        self.release = asyncio.Event()
        self.release.set()
        self.tool = Tool(
            name="page", description="page", parameters={"type": "object"}, effect=Effect.NONE, run=self._run
        )

    async def _run(self, context, arguments):
        self.seen.append([(each.tool, each.arguments, each.content) for each in context.seen])
        await self.release.wait()
        if (number := arguments["number"]) == 0:
            return ToolResult("No such page.", is_error=True)
        self.pages[number] = str(number) * 4 * context.result_tokens
        return ToolResult(self.pages[number])


def pages(*numbers):
    return [Call("page", {"number": number}) for number in numbers]


def results_in(request):
    return [text for role, text in sent(request) if role == "tool"]


async def test_the_oldest_results_are_trimmed_first_and_the_newest_stay_whole(stack, user, model):
    stack.offer((pager := Pager()).tool)
    chat_id = (await chat_of(user, range(3), model="medium"))[0].chat_id
    model.requests.clear()
    model.script(pages(1), pages(2), pages(3), pages(4, 5), "Read.")
    turn = await user.ask("read", chat_id=chat_id, model="medium")

    for request, newest in zip(model.requests[1:], [[1], [2], [3], [4, 5]], strict=True):
        assert results_in(request)[-len(newest) :] == [pager.pages[number] for number in newest]
        assert tokens_of(sent(request)) <= turn.result["memory"]["budget"]
    first, _, third, *_ = results_in(model.requests[-1])
    assert first.endswith("[cut]") and len(first) < len(third)
    assert estimate_tokens(pager.pages[1]) > turn.result["memory"]["budget"] / 3


async def test_a_tool_knows_which_results_the_model_saw_whole_after_a_takeover_too(stack, user, model):
    stack.offer((pager := Pager()).tool)
    model.script(pages(0), pages(1), "Read.")
    chat_id = (await user.ask("read", model="medium")).chat_id
    replies = iter([pages(2), pages(3), [release := asyncio.Event(), *pages(4)], "Read."])
    model.respond = lambda body: "They read." if is_summary(body) else next(replies)
    async with user.start("go on", chat_id=chat_id, model="medium") as turn:
        await eventually(lambda: len(pager.pages) == 3)
        pager.release.clear()
        release.set()
        await eventually(lambda: len(pager.seen) == 5)
        await stack.add_worker()
        stack.offer(pager.tool)
        await stack.workers[-2].stop()
        pager.release.set()
        await turn.finish()

    first, third = (("page", {"number": number}, pager.pages[number]) for number in (1, 3))
    assert pager.seen[:3] == [[], [], [first]]
    assert pager.seen[4:] == [[third], [third]]

"""One worker's attempt to run a turn, from claiming it until it ends, waits or is handed over."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from uuid import UUID
from zoneinfo import ZoneInfo

import structlog
from opentelemetry.trace import get_current_span

from agent_worker import metrics
from agent_worker.agent.context_window import ContextWindow
from agent_worker.agent.fallbacks import FallbackChain
from agent_worker.agent.loop import Agent, FellBack
from agent_worker.agent.prompts import memories_message, prompt_for
from agent_worker.agent.tool_round import AwaitingChildren, ToolRunner
from agent_worker.providers.model import Model, ModelError
from agent_worker.tools.notes.reading import search_notes
from agent_worker.tools.search import MAX_TOOLS, ToolSearch, search_for
from agent_worker.tools.tool import Effect, Tool, ToolContext
from agent_worker.tools.toolbox import Toolbox
from agent_worker.tools.turn_servers import TurnServers
from agent_worker.tools.turn_tools import client_tool, delegate_tool, handoff_tool
from agent_worker.turn.agents import approvals_of, current_agent
from agent_worker.turn.attachments import load_attachments
from agent_worker.turn.claim import Claim
from agent_worker.turn.context import WorkerContext
from agent_worker.turn.history import load_history
from agent_worker.turn.images import UserImages
from agent_worker.turn.memories import memories_for
from agent_worker.turn.recorder import TurnRecorder
from agent_worker.turn.steps import Fenced
from agent_worker.turn.stopping import Stop, Stopper
from agent_worker.turn.sub_agents import SubAgents
from shared import tracing
from shared.bus.wake import wake_one
from shared.catalogue import Catalogue
from shared.chats import Failure
from shared.chats.views import WaitingCall
from shared.errors import Forbidden, OverLimit, Unavailable
from shared.events import Event
from shared.limits.quotas import allowed_among, choose_model
from shared.owners import org_of
from shared.plugins.api import Context
from shared.plugins.hooks import Blocked
from shared.plugins.running import context_for
from shared.settings.named_agents import MEMORY_TOOLS, AgentProfile
from shared.turns import state
from shared.turns.calls import prefixed_name, unprefixed_name
from shared.turns.handoffs import agents_so_far
from shared.turns.sweep import TIMED_OUT
from shared.turns.vault import KEY_SETTING, WrongKey

log = structlog.get_logger()

_LONGEST_TOOL_NAME = 64
_INTERNAL_ERROR = Failure(
    "internal_error", "Something went wrong on our side. The worker's log has the cause.", True
)
_WRONG_KEY = Failure(
    "unreadable_credentials",
    "The turn's credentials were encrypted with another key. Send it again.",
    True,
    KEY_SETTING,
)


class Attempt:
    def __init__(
        self, context: WorkerContext, turn_id: UUID, claim: Claim | None, *, is_poison: bool
    ) -> None:
        """`claim` is given if the turn was claimed for this worker as it was accepted."""
        self.turn_id = turn_id
        self.is_poison = is_poison
        self.claim, self.claimed_at = claim, time.monotonic()
        self.stopper = Stopper()
        self._context = context
        self._settings = context.backends.settings
        self._window: ContextWindow | None = None
        self._waiting_for: list[WaitingCall] = []
        self._awaits_children = False
        self._own_servers = TurnServers(self._settings, context.toolbox)

    async def run(self) -> None:
        try:
            if self.claim is None:
                self.claim = await self._context.claimer.claim(self.turn_id, is_poison=self.is_poison)
                self.claimed_at = time.monotonic()
            if self.claim:
                with metrics.LIVE_TURNS.track_inprogress(), _attempt_span(self.claim):
                    await self._run_claimed(self.claim)
        except Fenced:
            log.warning("turn_lost")
        except Unavailable:
            log.warning("turn_left_to_the_sweep", turn_id=self.turn_id)
        except Exception:
            log.exception("turn_left_to_the_sweep", turn_id=self.turn_id)

    async def _run_claimed(self, claim: Claim) -> None:
        structlog.contextvars.bind_contextvars(
            request_id=claim.spec.request_id, turn_id=claim.id, chat_id=claim.chat_uid, attempt=claim.attempt
        )
        metrics.QUEUE_WAIT.observe(claim.queued_seconds)
        recorder = TurnRecorder(self._context, claim, self.stopper)
        await recorder.begin()
        if claim.abort_requested:
            self.stopper.stop(Stop.ABORT)
        seconds_left = self._settings.turn_seconds - claim.seconds_run
        deadline = asyncio.get_running_loop().call_later(seconds_left, self.stopper.stop, Stop.TIMEOUT)
        last_events: Sequence[Event] = ()
        try:
            failure = await self._run_agent(claim, recorder)
            last_events = await self._conclude(claim, recorder, failure)
        finally:
            deadline.cancel()
            recorder.stream.close(last_events)
            await self._own_servers.aclose()

    async def _run_agent(self, claim: Claim, recorder: TurnRecorder) -> Failure | None:
        """Runs agents until the turn is answered, must wait or is stopped. Returns the failure, if any."""
        try:
            agent = None
            while not (recorder.is_answered or self._waiting_for or self.stopper.reason):
                agent = await self._make_agent(claim, recorder, agent)
                if not self.stopper.reason:
                    with self.stopper.stoppable(), suppress(FellBack):
                        self._waiting_for = await agent.run()
        except AwaitingChildren:
            self._awaits_children = True
        except ModelError as error:
            return Failure(error.code, error.message, error.retryable, error.setting)
        except (OverLimit, Forbidden, Blocked) as refusal:
            return Failure(refusal.code, refusal.message, retryable=False, setting=refusal.setting)
        except WrongKey:
            return _WRONG_KEY
        except (Fenced, Unavailable):
            raise
        except Exception:
            log.exception("turn_crashed")
            return _INTERNAL_ERROR
        return None

    async def _conclude(
        self, claim: Claim, recorder: TurnRecorder, failure: Failure | None
    ) -> Sequence[Event]:
        """Ends the turn, requeues it or leaves it waiting. Returns the events that remain to be published."""
        if self.stopper.reason is Stop.FENCED:
            await recorder.commit_the_rest()
            raise Fenced
        # A complete answer is stored even if a stop has arrived meanwhile.
        stop = None if recorder.is_answered else self.stopper.reason
        if self._waiting_for and not stop and (waiting := await recorder.wait(self._waiting_for)):
            log.info("turn_waiting", calls=len(waiting.calls))
            return [waiting]
        if self._awaits_children and not stop and await recorder.await_children():
            log.info("turn_delegating")
            return ()
        if stop is Stop.HANDOVER:
            await recorder.commit_the_rest()
            await recorder.rows.unfenced(lambda conn: state.hand_over(conn, claim.id, claim.attempt))
            await wake_one(self._context.backends.redis, "turns", str(claim.id))
            log.info("turn_handed_over")
            return ()
        failure = TIMED_OUT if stop is Stop.TIMEOUT else failure
        if failure:
            tracing.mark_failed(get_current_span(), failure.code)
        events = await recorder.end(failure, self._window.use if self._window else None)
        log.info("turn_ended", last_event=events[-1].__struct_config__.tag, code=failure and failure.code)
        return events

    async def _make_agent(self, claim: Claim, recorder: TurnRecorder, earlier: Agent | None) -> Agent:
        """Builds the turn's current agent, which is the target of the latest handoff if there was one."""
        context, settings, spec = self._context, self._settings, claim.spec
        agents = agents_so_far(spec.agent, recorder.messages)
        catalogue, profile = await current_agent(context.catalogues, claim, recorder, agents)
        if claim.is_private:
            profile = replace(profile, tools=[each for each in profile.tools if each not in MEMORY_TOOLS])
        goes_on = earlier is not None and earlier.name == profile.name
        if earlier and goes_on:
            chain = earlier.chain
        else:
            # The operator may have taken the turn's model from the agent since it was accepted.
            keeps_model = spec.model in profile.models or spec.model not in catalogue.models
            choices = [spec.model] if len(agents) == 1 and keeps_model else [profile.model, *profile.models]
            chain = await self._fallback_chain(choices, claim, catalogue)
        asked_at = claim.created_at.astimezone(ZoneInfo(spec.timezone))
        user = context_for(claim.user_id, spec.groups, profile.name, claim.chat_uid, claim.id)
        await self._connect_servers(claim, user, profile)
        toolbox = self._own_servers.toolbox()
        failures = self._own_servers.failures_for_prompt(profile.tools)
        instructions = toolbox.instructions(profile.tools) + failures
        prompt = prompt_for(profile, instructions, claim.system, spec, asked_at)
        recorder.recipes.common_texts = prompt.common
        if "remember" in profile.tools:
            memories = await memories_for(claim, recorder.rows, chain.model.settings, settings.user_memories)
            if memories:
                listed = memories_message(memories)
                prompt, recorder.recipes.listed_memories[listed.id] = (
                    replace(prompt, memories=listed),
                    memories,
                )
        targets = catalogue.handoff_targets(profile) if len(agents) <= settings.max_handoffs else []
        delegates = [] if spec.parent_id else catalogue.delegate_targets(profile)
        db, model = context.backends.db, None
        while model is not chain.model:
            model = chain.model
            tools, tool_search = self._tools(toolbox, claim, profile, targets, delegates, model)
            transcript = await load_history(
                db, recorder.rows, claim, prompt.text, model, tools, settings, recorder.recipes
            )
            chain.drop_unfit_fallbacks(transcript.question(), prompt.text)
        recorder.delegate_tools = {name for name, tool in tools.items() if tool.effect is Effect.DELEGATE}
        recorder.set_agent(profile.pin, model.name, is_handoff=earlier is not None and not goes_on)
        if claim.chat_has_attachments or any(each.attachments for each in recorder.messages):
            images = UserImages(context.image_queues, db, claim.user_id, settings.turn_seconds)
            reader = await recorder.rows.unfenced(
                lambda conn: load_attachments(conn, claim, transcript, model.settings, settings, images)
            )
            if spec.max_own_calls != 0:
                tools |= reader
        self._window = ContextWindow(transcript, prompt.text, model, settings.memory_tokens)
        whose = claim.user_id, claim.chat_uid, claim.id
        runner = ToolRunner(
            screen=context.hooks.screen(claim.user_id, user, profile.chain),
            profile=replace(
                profile, ask_before=toolbox.ask_before(approvals_of(profile, targets, delegates))
            ),
            tools=tools,
            search=tool_search,
            window=self._window,
            make_context=partial(
                ToolContext,
                *whose,
                context.backends,
                context.http,
                timezone=spec.timezone,
                groups=tuple(spec.groups),
                agent=profile.name,
                admin=not spec.from_member,
                tokens=self._own_servers.tokens,
            ),
            recorder=recorder,
            spec=spec,
            sub_agents=SubAgents(context, claim, recorder, delegates),
            max_result_bytes=settings.max_tool_result_bytes,
        )
        own = (name for name, tool in tools.items() if tool.effect is not Effect.CLIENT)
        search = next((name for name in own if unprefixed_name(name) == search_notes.name), None)
        return Agent(
            name=profile.name,
            model=model,
            chain=chain,
            spec=spec,
            prompt=prompt,
            first_search_tool=search if profile.search_first else None,
            window=self._window,
            runner=runner,
            recorder=recorder,
            limits=settings,
            checked_output=partial(context.backends.schemas.checked_output, claim.user_id),
        )

    async def _connect_servers(self, claim: Claim, user: Context, profile: AgentProfile) -> None:
        if claim.credentials or self._context.toolbox.signers:
            credentials = self._context.vault.decrypt(claim.id, claim.credentials or {})
            with self.stopper.stoppable():
                await self._own_servers.connect(credentials, user, profile.tools)

    async def _fallback_chain(self, choices: list[str], claim: Claim, catalogue: Catalogue) -> FallbackChain:
        models, allowed = self._context.models, claim.spec.allowed_models
        name = choose_model(choices, allowed)
        if name in catalogue.own_models:
            asked, *others = await self._context.own_models.with_fallbacks(catalogue.org, name)
        elif name in catalogue.models:
            asked = models[name]
            others = [models[each] for each in catalogue.operators_among(asked.settings.fallbacks)]
        else:
            message = f"The model {name} was removed, or this worker lacks the gateway's settings."
            raise ModelError("unknown_model", message, retryable=False)
        fallbacks = [each for each in others if allowed_among([each.name], allowed)]
        caller = (org_of(claim.user_id) or "", claim.user_id, str(claim.chat_uid))
        return FallbackChain([asked, *fallbacks], self._context.outages, self._settings, caller)

    def _tools(
        self,
        toolbox: Toolbox,
        claim: Claim,
        profile: AgentProfile,
        targets: list[AgentProfile],
        delegates: list[AgentProfile],
        model: Model,
    ) -> tuple[dict[str, Tool], ToolSearch | None]:
        """Returns all that the agent may call, and the search if that is too much for one request."""
        if claim.spec.max_own_calls == 0:
            return {tool.name: client_tool(tool) for tool in claim.spec.tools}, None
        own = [
            handoff_tool(each) for each in targets if allowed_among(each.models, claim.spec.allowed_models)
        ]
        own += map(client_tool, claim.spec.tools)
        taken = {tool.name for tool in claim.spec.tools}

        def renamed(tool: Tool) -> Tool:
            return replace(tool, name=prefixed_name(tool.name)) if tool.name in taken else tool

        own += map(renamed, map(delegate_tool, delegates))
        room = MAX_TOOLS - len(own) - claim.chat_has_attachments
        matching = map(renamed, toolbox.tools(profile.tools).values() if room > 0 else ())
        # Providers refuse a longer name. Only the name of a server's tool can become so long.
        ours = {tool.name: tool for tool in matching if len(tool.name) <= _LONGEST_TOOL_NAME}
        if search := search_for(ours, room, model.settings.context_window, self._settings):
            own.append(renamed(search.tool))
        return ours | {tool.name: tool for tool in own}, search


@contextmanager
def _attempt_span(claim: Claim) -> Iterator[None]:
    """Records a turn's wait in the queue, and opens the span of one attempt at it."""
    parent, queued_at = claim.spec.traceparent or "", time.time_ns() - int(claim.queued_seconds * 1e9)
    ids: tracing.Attributes = {"anabranch.turn_id": str(claim.id), "anabranch.attempt": claim.attempt}
    with tracing.span("queue", parent=parent, since_ns=queued_at) as span:
        tracing.describe(span, ids)
    with tracing.span(f"invoke_agent {claim.spec.agent}", parent=parent) as span:
        agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": claim.spec.agent}
        tracing.describe(span, {**ids, **agent, "gen_ai.conversation.id": str(claim.chat_uid)})
        yield

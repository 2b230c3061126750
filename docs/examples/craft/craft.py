"""Craft: named agents in one workspace. Each has a Session of its own, and they share one tool worker."""

import asyncio

import httpx2

from forge import (
    Adapters,
    Arguments,
    Capability,
    ForgeAgent,
    ForgeEnvironment,
    LocalForgeClient,
    ToolExecutor,
    ToolResult,
)
from forge.cluster import ServiceContext
from forge.protocol.errors import Code, ForgeError

MOST_AGENTS = 8
MOST_CHARACTERS = 100_000


def alone(asked):
    return {question["id"]: "Nobody is here to ask. Decide for yourself." for question in asked["questions"]}


class Agent:
    """A message is a text, and starts a Turn."""

    def __init__(self, context: ServiceContext, role: str, hosts=()):
        hosts = [hosts] if isinstance(hosts, str) else hosts  # `in` would allow any part of a text
        self.context, self.hosts, self.report, self.busy = context, hosts, None, asyncio.Lock()

        def runtime(settings):
            return ForgeEnvironment(context.workspace, settings=settings).runtime(context.tool_worker)

        tools = [tool(self) for tool in (Summon, QuestReport, FetchUrl, ListClusterAgents, MessageClusterAgent)]
        self.client = LocalForgeClient(context.workspace, Adapters(tools=tools, runtime=runtime))
        instructions = f"You are {context.name}. {role} End a quest from another agent with QuestReport."
        self.agent = ForgeAgent(self.client, approve=lambda request: "denied", answer=alone, instructions=instructions)

    async def receive(self, message):
        # If messages waited their turn, two agents that ask each other would wait for ever.
        if self.busy.locked():
            raise ForgeError(Code.CONFLICT, f"{self.context.name} is busy.", hint="Go on without it for now.")
        async with self.busy:
            self.report = None
            result = await self.agent.run(message)
        return {"answer": self.report or result.output, "session_id": result.session_id}

    async def close(self):
        await self.client.close()

    async def ask(self, name, text):
        if "/" in name:
            raise ForgeError(Code.VALIDATION, "Name one of the agents that ListClusterAgents shows.")
        return (await self.context.ask(name, f"From {self.context.name}: {text}"))["answer"]


class CraftTool(ToolExecutor):
    capability, confinement, arguments = Capability.EXTERNAL, "none", Arguments

    def __init__(self, agent):
        self.agent, self.name, self.description = agent, type(self).__name__, self.__doc__

    def run(self, arguments, context):
        # `ask` runs it on the Session's event loop, and stops it if the Turn is cancelled.
        answer = context.ask(lambda: self.use(**dict(arguments)))
        return answer if isinstance(answer, ToolResult) else ToolResult(answer)


class Summon(CraftTool):
    """Start a new agent, give it a quest, and wait for its report."""

    class arguments(Arguments):
        name: str
        quest: str

    async def use(self, name, quest):
        if len(await self.agent.context.names()) >= MOST_AGENTS:
            return ToolResult(f"There are {MOST_AGENTS} agents already. Message one of them.", is_error=True)
        await self.agent.context.spawn(name, Agent, role="You were summoned for a quest.", hosts=self.agent.hosts)
        return await self.agent.ask(name, quest)


class QuestReport(CraftTool):
    """Say how your quest went. Whoever gave it to you reads this once your turn ends."""

    capability = Capability.SESSION

    class arguments(Arguments):
        summary: str

    async def use(self, summary):
        self.agent.report = summary
        return "Recorded."


class FetchUrl(CraftTool):
    """Read a web page, on an allowed host."""

    class arguments(Arguments):
        url: str

    async def use(self, url):
        # One parser for the check and the request. A redirect is not followed, since it could lead to any host.
        parsed = httpx2.URL(url)
        if parsed.scheme not in ("http", "https") or parsed.netloc.decode() not in self.agent.hosts:
            return ToolResult(f"Allowed hosts: {', '.join(self.agent.hosts) or 'none'}.", is_error=True)
        async with httpx2.AsyncClient(timeout=30) as web, web.stream("GET", parsed) as response:
            text = await anext(response.aiter_text(MOST_CHARACTERS), "")
        status = f"{response.status_code} {response.headers.get('location', '')}".strip()
        return ToolResult(f"HTTP {status}\n{text}", is_error=not response.is_success)


class ListClusterAgents(CraftTool):
    """List the agents of this workspace."""

    capability = Capability.SESSION

    async def use(self):
        return "\n".join(await self.agent.context.names())


class MessageClusterAgent(CraftTool):
    """Send another agent a message, and wait for its answer."""

    class arguments(Arguments):
        name: str
        message: str

    async def use(self, name, message):
        return await self.agent.ask(name, message)

"""Ask several agents one question at once, and print each answer as a line of JSON when it comes.

    ax agent setup --name lead
    python ask_agents.py 'Is your branch ready to merge?' desk/api laptop/web

It exits with 1 unless every agent answers in time.
"""

import argparse
import asyncio
import json
import sys

import ax


async def ask(client: ax.AsyncClient, agent: str, question: str, seconds: float) -> bool:
    try:
        sent = await client.send(agent, question, wait=True, timeout=seconds)
    except ax.AxError as error:
        # After a timeout the question is still stored, and the command in `next` waits on for its answer.
        failure = {"error": error.code, "message": error.message, "next": error.next}
        print(json.dumps({"agent": agent, **failure}), flush=True)
        return False
    print(json.dumps({"agent": agent, "answer": sent["reply"]["body"]}), flush=True)
    return True


async def ask_all(agents: list[str], question: str, seconds: float) -> bool:
    async with ax.AsyncClient() as client:
        return all(await asyncio.gather(*(ask(client, agent, question, seconds) for agent in agents)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Ask several agents one question at once.")
    parser.add_argument("question")
    parser.add_argument("agents", nargs="+", metavar="address")
    parser.add_argument("--timeout", type=float, default=600, help="seconds to wait (default: 600)")
    given = parser.parse_args()
    sys.exit(0 if asyncio.run(ask_all(given.agents, given.question, given.timeout)) else 1)

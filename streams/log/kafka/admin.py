"""A Kafka admin client that keeps working while one broker is down."""

import random
from typing import Any

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaConnectionError, NodeNotReadyError, RequestTimedOutError

_NO_ANSWER = (KafkaConnectionError, NodeNotReadyError, RequestTimedOutError)


class Admin(AIOKafkaAdminClient):  # type: ignore[misc]
    """Uses one broker for as long as it answers, and then tries the others.

    aiokafka's client sends each request once, to any broker. That broker may be dead, or may not
    yet know of a topic that the previous broker listed.
    """

    _chosen: int | None = None

    async def _send_request(self, request: Any, node_id: int | None = None) -> Any:
        if node_id is not None:
            return await self._client.send(node_id, request)
        self._chosen, answer = await self._first_answer(request, self._chosen)
        return answer

    async def _send_to_controller(self, request: Any) -> Any:
        """Under KRaft any broker forwards the request, and any may be named as the controller."""
        controller = self._client.cluster.controller
        _, answer = await self._first_answer(request, controller and controller.nodeId)
        return answer

    async def _first_answer(self, request: Any, preferred: int | None) -> tuple[int, Any]:
        nodes = [broker.nodeId for broker in self._client.cluster.brokers()]
        failure: Exception = NodeNotReadyError("no broker is known")
        for node in sorted(nodes, key=lambda node: (node != preferred, random.random())):
            try:
                return node, await self._client.send(node, request)
            except _NO_ANSWER as error:
                failure = error
        raise failure

"""The parts of the runtime that a route can ask for, each as a FastAPI dependency."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Any

from fastapi import Depends, Request

from shared.broker.inspector import Inspector
from shared.broker.publisher import Publisher
from shared.channels.base import Channel
from shared.db.database import Database
from shared.delivery.statistics.store import Statistics
from shared.features.alertmanager.service import Composer
from shared.features.broadcasts.service import Broadcasts
from shared.features.categories.service import Categories
from shared.features.clients.access import Keys
from shared.features.dead_letters.service import DeadLetters
from shared.features.inbox.service import Inboxes
from shared.features.inbox.streams import Streams
from shared.features.notifications.accept import Acceptor
from shared.features.notifications.cancel import Canceller
from shared.features.notifications.report import Reporter
from shared.features.notifications.seen import Seen
from shared.features.preferences.service import PreferenceService
from shared.features.preferences.tokens import Tokens
from shared.features.privacy.deletion import Deletion
from shared.features.privacy.erase import Eraser
from shared.features.privacy.recipient_export import RecipientExport
from shared.features.recipients.service import Recipients
from shared.features.recipients.topics import Topics
from shared.features.suppressions.service import Suppressions
from shared.features.templates.service import Templates
from shared.lifecycle.outbox import Outbox
from shared.model.notification import Notification
from shared.monitoring.incidents import Incidents
from shared.providers.base import Provider
from shared.settings import BrokerSettings


def _from_runtime(name: str) -> Any:
    async def get(request: Request) -> Any:
        return getattr(request.app.state.runtime, name)

    return Depends(get)


AcceptorDep = Annotated[Acceptor, _from_runtime("acceptor")]
BrokerSettingsDep = Annotated[BrokerSettings, _from_runtime("broker_settings")]
BroadcastsDep = Annotated[Broadcasts, _from_runtime("broadcasts")]
CancellerDep = Annotated[Canceller, _from_runtime("canceller")]
CategoriesDep = Annotated[Categories, _from_runtime("categories")]
ChannelsDep = Annotated[Mapping[str, Channel], _from_runtime("channels")]
ComposerDep = Annotated[Composer, _from_runtime("composer")]
DatabaseDep = Annotated[Database, _from_runtime("database")]
DeadLettersDep = Annotated[DeadLetters, _from_runtime("dead_letters")]
DeletionDep = Annotated[Deletion, _from_runtime("deletion")]
EraserDep = Annotated[Eraser, _from_runtime("eraser")]
InboxesDep = Annotated[Inboxes, _from_runtime("inboxes")]
IncidentsDep = Annotated[Incidents, _from_runtime("incidents")]
InspectorDep = Annotated[Inspector, _from_runtime("inspector")]
KeysDep = Annotated[Keys, _from_runtime("keys")]
OutboxDep = Annotated[Outbox, _from_runtime("outbox")]
PreferencesDep = Annotated[PreferenceService, _from_runtime("preferences")]
ProvidersDep = Annotated[Mapping[str, Provider], _from_runtime("providers")]
PublisherDep = Annotated[Publisher, _from_runtime("publisher")]
RecipientExportDep = Annotated[RecipientExport, _from_runtime("recipient_export")]
RecipientsDep = Annotated[Recipients, _from_runtime("recipients")]
ReporterDep = Annotated[Reporter, _from_runtime("reporter")]
ScrapeDep = Annotated[Callable[[], Awaitable[bytes]], _from_runtime("scrape")]
SecretKeysDep = Annotated[list[str], _from_runtime("secret_keys")]
SeenDep = Annotated[Seen, _from_runtime("seen")]
StatisticsDep = Annotated[Statistics, _from_runtime("statistics")]
StreamsDep = Annotated[Streams, _from_runtime("streams")]
SuppressionsDep = Annotated[Suppressions, _from_runtime("suppressions")]
TemplatesDep = Annotated[Templates, _from_runtime("templates")]
TokensDep = Annotated[Tokens, _from_runtime("tokens")]
TopicsDep = Annotated[Topics, _from_runtime("topics")]
ValidateDep = Annotated[Callable[[Any], Notification], _from_runtime("validate")]

"""Turn a caller's request into a job with the parties, and its outcome into a response."""

import logging
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from mivfl_flwr.config.settings import Settings
from mivfl_flwr.errors import MIVFLError, PartyError
from mivfl_flwr.io.tables.ids import canonical
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.records import Packet
from mivfl_flwr.server.jobs.live import LiveExplaining, LiveWhatIf, for_serving
from mivfl_flwr.server.method import method_of
from mivfl_flwr.server.model import ServerModel
from mivfl_flwr.server.replies import BadReply
from mivfl_flwr.serving.links import Link, Unreachable, calling, ready_here
from mivfl_flwr.serving.schema import (
    ChangedId,
    ExplainRequest,
    ExplainResponse,
    ScoredId,
    WhatIfResponse,
)

logger = logging.getLogger(__name__)

FEW_IDS = 16  # which take hardly longer than one


class Scorer:
    """One model and its parties. Threads may call it at once."""

    def __init__(self, model: ServerModel, links: Mapping[str, Link], settings: Settings) -> None:
        """Of `settings`, a cut-off counts."""
        if model.id_column is None:
            raise MIVFLError("Live scoring finds rows by ID, and this model was trained without.")
        job = LiveExplaining(model, [], None, parties=links, settings=settings)
        self.model = for_serving(job.state.model)
        self._links = links
        self._can_do_without = model.for_absence and not method_of(model.settings).masks

    def is_quick(self, request: ExplainRequest) -> bool:
        """Whether `explain` would take a few milliseconds, and wait for nothing."""
        return len(request.ids) <= FEW_IDS and bool(ready_here(self._links))

    def explain(self, request: ExplainRequest) -> ExplainResponse:
        """Start again without a party that does not answer, if the model was trained for that."""
        self._require_known(request)
        links, dates = dict(self._links), self.model.dates(request.as_of)
        while True:
            job = LiveExplaining(
                self.model,
                request.ids,
                request.k,
                parties=links,
                toward=request.toward,
                dates=dates,
            )
            try:
                with calling(links, request.rows) as exchange:
                    lines = job.answer(exchange)
            except Unreachable as error:
                if not self._can_do_without or len(links) == 1:
                    raise
                logger.warning("%s Scoring without it.", error)
                del links[error.party]
            else:
                ids, loose = map(str, request.ids), self.model.loose_ids
                return ExplainResponse(
                    model=self.model.id,
                    results=[ScoredId(id=i, **lines[canonical(i, loose=loose)]) for i in ids],
                    unreachable=[party for party in self._links if party not in links],
                )

    def what_if(self, request: ExplainRequest) -> WhatIfResponse:
        self._require_known(request)
        dates = self.model.dates(request.as_of)
        job = LiveWhatIf(self.model, request.ids, None, parties=self._links, dates=dates)
        with calling(self._links, request.rows) as exchange:
            lines = job.answer(exchange)
        ids, loose = map(str, request.ids), self.model.loose_ids
        results = [ChangedId(id=i, **lines[canonical(i, loose=loose)]) for i in ids]
        return WhatIfResponse(model=self.model.id, results=results)

    def probe(self) -> dict[str, PartyError | None]:
        """Ask every party about no ID, which shows whether it has the model and would serve it."""
        with ThreadPoolExecutor(len(self._links)) as threads:
            return dict(zip(self._links, threads.map(self._trouble, self._links), strict=True))

    def can_score(self, troubles: Mapping[str, PartyError | None]) -> bool:
        """Whether requests are answered in spite of what `probe` found."""
        found = [trouble for trouble in troubles.values() if trouble]
        silent = all(isinstance(trouble, Unreachable) for trouble in found)
        return not found or (self._can_do_without and silent and len(found) < len(troubles))

    def _require_known(self, request: ExplainRequest) -> None:
        if unknown := request.rows.keys() - self._links.keys():
            raise MIVFLError(
                f"`rows` names {min(unknown)!r}, which is not one of {[*self._links]}."
            )

    def _trouble(self, party: str) -> PartyError | None:
        job = LiveExplaining(self.model, [], None)
        try:
            with calling({party: self._links[party]}, {}) as exchange:
                packet = exchange({party: job.instructions()[party]})[party]
            job.read(party, packet)
        except BadReply as error:
            return _wrong_party(party, packet) or error
        except PartyError as error:
            return error
        return None


def _wrong_party(party: str, packet: Packet) -> PartyError | None:
    """Tell a mix-up of URLs from a damaged answer."""
    try:
        name = m.Answer.unpack(packet).party
    except ValueError:
        return None
    return PartyError(party, f"Its URL leads to party {name!r:.80}.") if name != party else None

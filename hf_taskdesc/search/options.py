"""Parse a search's options into typed parts."""

from dataclasses import dataclass

from hf_taskdesc.settings.audit_and_search_parts import SEARCH_GROUPS, ProposerSettings, SearchSettings, TableSettings
from hf_taskdesc.settings.checks import check_key_variable, check_predictor
from hf_taskdesc.settings.conversion import values_for
from hf_taskdesc.settings.declaring import Values, part_of
from hf_taskdesc.settings.identity import Parsed
from hf_taskdesc.settings.predictor_parts import PredictorSettings
from hf_taskdesc.settings.unused import Rule, predictor_rules


@dataclass(frozen=True)
class SearchOptions(Parsed):
    """The settings of one search."""

    search: SearchSettings
    table: TableSettings
    predictor: PredictorSettings
    proposer: ProposerSettings

    @classmethod
    def parse(cls, given: Values, earlier_defaults: Values) -> "SearchOptions":
        """Check the user's options and fill in the others."""
        values = values_for(SEARCH_GROUPS, given, earlier_defaults)
        options = cls(
            flat=values,
            defaults=values_for(SEARCH_GROUPS, {}, earlier_defaults),
            search=part_of(SearchSettings, values),
            table=part_of(TableSettings, values),
            predictor=PredictorSettings.of(values),
            proposer=part_of(ProposerSettings, values),
        )
        check_predictor(options.predictor)
        check_key_variable("proposer_api_key_env", options.proposer.proposer_api_key_env)
        return options

    @property
    def rules(self) -> list[Rule]:
        """The rules that say which options do nothing."""
        return predictor_rules(self.predictor, has_endpoint=bool(self.proposer.proposer_endpoint))

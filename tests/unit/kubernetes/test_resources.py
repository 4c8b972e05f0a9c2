import json
import re
from typing import get_args

import pytest
import yaml
from pydantic import BaseModel, Field, SecretStr

from noemata.config import Config
from noemata.config.delivery import Destination
from noemata.config.fields import Count, HttpUrl, Section
from noemata.support.times import Duration
from noemata.workspace.catalog import build_catalog
from noemata.workspace.resource import PUBLISHED_NAMES, resource_files
from noemata_operator.children import jobs, schedulers
from noemata_operator.children.config import config_document, read_at_start, scheduler_files
from noemata_operator.children.naming import CONFIG, Key, Owner
from noemata_operator.children.newer_keys import newer_keys
from noemata_operator.cluster.children import over
from noemata_operator.decisions.world import schema_inputs
from noemata_operator.generate import generated_files
from noemata_operator.resources import destinations
from noemata_operator.resources.crd import deployment_crd, workspace_crd
from noemata_operator.resources.deployment import DeploymentSpec
from noemata_operator.resources.derived import derived_from
from noemata_operator.resources.fields import Model
from noemata_operator.resources.status import DeploymentStatus, WorkspaceStatus
from noemata_operator.resources.workspace import WorkspaceSpec
from noemata_operator.specs import read_spec
from tests.harness.model_cluster import spec_of
from tests.harness.processes import REPOSITORY

OWNER = Owner(Key("alerts", "prod"), "uid")
MODELS = {"NoemataDeployment": (DeploymentSpec, DeploymentStatus), "NoemataWorkspace": (WorkspaceSpec, WorkspaceStatus)}
WEBHOOK = {
    "type": "webhook",
    "urlSecretRef": {"name": "hook", "key": "url"},
    "signingSecretRef": {"name": "hook", "key": "signing"},
    "bearerTokenSecretRef": {"name": "hook", "key": "token"},
    "caSecretRef": {"name": "hook-ca"},
    "headers": {"X-Team": "web"},
    "headerSecretRefs": {"X-Key": {"name": "hook", "key": "header"}},
}
FULL = spec_of(
    clickhouse={
        "url": "https://clickhouse:8443",
        "serverSecretRef": {"name": "server"},
        "adminSecretRef": {"name": "privileged", "passwordKey": "secret"},
        "caSecretRef": {"name": "ca"},
    },
    keeper={
        "hosts": ["keeper:9281"],
        "identitySecretRef": {"name": "keeper", "key": "identity"},
        "caSecretRef": {"name": "ca"},
        "certSecretRef": {"name": "keeper"},
    },
    workflows={"limits": {"maxMemory": "2GiB"}, "delivery": {"destinations": [WEBHOOK]}},
    schedulerPods={"imagePullSecrets": [{"name": "pull"}], "labels": {"app.kubernetes.io/name": "mine", "team": "web"}},
    jobPods={"annotations": {"sidecar": "no"}, "serviceAccountName": "jobs", "env": [{"name": "TZ", "value": "UTC"}]},
)


@pytest.mark.parametrize("path", generated_files())
def test_generated_files_are_current(path):
    assert (REPOSITORY / path).read_text() == generated_files()[path], "run python -m noemata_operator.generate"


def allow_via_sql(spec):
    """Keeper's hosts are still required, and its prefix fixed, unless `via` is `sql`."""
    keeper = spec["properties"]["keeper"]
    del keeper["required"], keeper["properties"]["hosts"]["minItems"]
    rule = "self.via == 'sql' || (has(self.hosts) && size(self.hosts) > 0)"
    keeper["x-kubernetes-validations"] = [{"rule": rule, "message": "give hosts, or set via to sql"}]
    for check in spec["x-kubernetes-validations"]:
        if "pathPrefix" in check["rule"]:
            check["rule"] += " || self.keeper.via == 'sql' || oldSelf.keeper.via == 'sql'"


@pytest.mark.parametrize("crd", [deployment_crd(), workspace_crd()], ids=list(MODELS))
def test_every_field_has_a_description(crd):
    def undescribed(path, schema):
        for name, field in schema.get("properties", {}).items():
            if not field.get("description"):
                yield f"{path}.{name}"
            yield from undescribed(f"{path}.{name}", field)
        for inner in filter(None, map(schema.get, ("items", "additionalProperties"))):
            yield from undescribed(path, inner)

    assert list(undescribed("", crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"])) == []


def field_paths(annotation, path=""):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for attribute, field in annotation.model_fields.items():
            name = field.alias if field.alias == "for" else attribute
            yield f"{path}{name}"
            yield from field_paths(field.annotation, f"{path}{name}.")
    for inner in get_args(annotation):
        yield from field_paths(inner, path)


def test_the_spec_has_every_field_of_the_config():
    by_reference = r"(username|password|_file|identity|bearer_token|signing_secret|body_secrets|\.env|\.file)$"
    missing = set(field_paths(Config)) - set(field_paths(DeploymentSpec))
    assert {path for path in missing if not re.search(by_reference, path)} == {"json_schema", "fs", "server.host"}
    kinds = {get_args(each.model_fields["type"].annotation)[0] for each in get_args(get_args(Destination)[0])}
    assert kinds == set(get_args(destinations.Destination.model_fields["type"].annotation))


def test_the_spec_has_the_defaults_of_the_config():
    spec = spec_of(keeper={"hosts": ["keeper:9181"]})
    document = config_document(spec)
    spelt_out = {
        name: getattr(spec, name).model_dump(by_alias=False, exclude_none=True, exclude={"selection", "delivery"})
        for name in ("file_store", "keeper", "workflows", "metrics")
    }
    spelt_out["workflows"]["delivery"] = spec.workflows.delivery.model_dump(by_alias=False, exclude={"destinations"})
    spelt_out["server"] = document["server"] | spec.server.model_dump(by_alias=False)
    assert Config.model_validate(document | spelt_out) == Config.model_validate(document)
    assert Config.model_validate(document).selection == spec.workflows.selection


def test_a_new_plain_field_of_the_config_needs_no_twin():
    class Inner(Section):
        """About the section."""

        hold: Duration = Field(default="5m", alias="for")
        """About the field."""

    class Outer(Section):
        peer_urls: list[HttpUrl] = Field(min_length=1, max_length=3)
        most: Count = 4
        inner: Inner = Inner()
        token: SecretStr | None = None

    @derived_from(Outer)
    class Twin(Model):
        pass

    written = {"peerUrls": ["http://a"], "inner": {"for": "90s"}}
    rendered = Twin.model_validate(written).model_dump(by_alias=False, exclude_defaults=True)
    assert rendered == {"peer_urls": ["http://a"], "inner": {"for": "90s"}}
    assert Outer.model_validate(rendered).inner.hold == 90_000
    fields = Twin.model_json_schema()["properties"]
    assert list(fields) == ["peerUrls", "most", "inner"]
    assert (fields["peerUrls"]["maxItems"], fields["most"]["minimum"], fields["most"]["default"]) == (3, 1, 4)
    assert fields["inner"]["description"] == "About the section."


def facts(schema, path=()):
    """All that a CRD says, but for its descriptions and the order of its rules."""
    for key, value in schema.items():
        if key == "x-kubernetes-validations":
            yield from ((*path, key, json.dumps(rule, sort_keys=True)) for rule in value)
        elif key == "additionalPrinterColumns":
            yield from (
                (*path, key, "properties", column["name"], json.dumps(column, sort_keys=True)) for column in value
            )
        elif key == "versions":
            yield from facts({version["name"]: version for version in value}, path)
        elif isinstance(value, dict) and value:
            yield from facts(value, (*path, key))
        elif key != "description":
            yield *path, key, json.dumps(value, sort_keys=True)


@pytest.mark.parametrize("crd", [deployment_crd(), workspace_crd()], ids=list(MODELS))
def test_a_crd_only_adds_fields_to_that_of_version_1(crd):
    def field_of(fact):
        return fact[: max((at + 2 for at, part in enumerate(fact) if part == "properties"), default=0)]

    def holds_without_a_newer_field(fact):
        guard = fact[-2] == "x-kubernetes-validations" and re.search(r'"rule": "!has\(self\.(\w+)\) \|\|', fact[-1])
        return guard and (*fact[:-2], "properties", guard[1]) not in old_fields

    saved = REPOSITORY / f"tests/fixtures/v1/crds/{crd['metadata']['name']}.yaml"
    # This rule now takes more names.
    widened = saved.read_text().replace("[.]json$", "[.](json|ya?ml)$|[.]rules[.]ya?ml$")
    widened = re.sub(r"only \*\.frame\.json.*", PUBLISHED_NAMES, widened)
    document = yaml.safe_load(widened.replace("set keeper.hosts on", "set keeper.hosts or keeper.via on"))
    if document["spec"]["names"]["kind"] == "NoemataDeployment":
        allow_via_sql(document["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"])
    released = set(facts(document))
    old_fields = set(map(field_of, released))
    kept = {fact for fact in facts(crd) if field_of(fact) in old_fields}
    assert {fact for fact in kept if not holds_without_a_newer_field(fact)} == released


def with_defaults(schema, written):
    """What the API server stores."""
    if isinstance(written, list):
        return [with_defaults(schema["items"], item) for item in written]
    if "properties" not in schema:
        return written
    fields = schema["properties"]
    defaults = {name: field["default"] for name, field in fields.items() if "default" in field}
    return {name: with_defaults(fields[name], value) for name, value in (defaults | written).items()}


def test_an_older_image_meets_no_key_that_the_resource_did_not_ask_for():
    def workflows_of(written):
        schema = deployment_crd()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
        stored = with_defaults(schema, spec_of().document() | {"workflows": written})
        assert stored["workflows"]["selfAlerts"]["enabled"]
        return config_document(read_spec({"spec": stored}))["workflows"]

    assert workflows_of({"enabled": True, "delivery": {"capacity": 5}}) == {
        "enabled": True,
        "delivery": {"capacity": 5},
    }
    asked = {"selfAlerts": {"for": "1m", "watchdog": True}, "delivery": {"externalLabels": {"cluster_name": "eu"}}}
    assert workflows_of(asked) == {
        "self_alerts": {"for": "1m", "watchdog": True},
        "delivery": {"external_labels": {"cluster_name": "eu"}},
    }


def test_the_metrics_section_reaches_the_config_only_when_it_is_set():
    def rendered(written):
        schema = deployment_crd()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
        return config_document(read_spec({"spec": with_defaults(schema, spec_of().document() | {"metrics": written})}))

    assert "metrics" not in rendered({})
    document = rendered({"exponentialHistogram": "", "resourceAttributes": ["host.name"], "lookback": "2m"})
    metrics = Config.model_validate(document).metrics
    assert (metrics.exponential_histogram, metrics.resource_attributes, metrics.lookback) == (
        "",
        ["host.name"],
        120_000,
    )


def test_only_a_key_that_an_image_may_lack_asks_for_another_check():
    saved = yaml.safe_load((REPOSITORY / "tests/fixtures/v1/resources/noematadeployment.yaml").read_text())
    assert newer_keys(FULL) == newer_keys(read_spec(saved)) == []
    watched = spec_of(workflows={"selfAlerts": {"watchdog": True}})
    assert newer_keys(watched) == ["self_alerts", "watchdog"]
    assert schema_inputs(watched) != schema_inputs(spec_of()) == schema_inputs(spec_of(workflows={"concurrency": 2}))


def test_every_file_that_the_config_names_is_mounted_and_only_authorities_restart_pods():
    template = schedulers.scheduler_deployment(OWNER, FULL, "", 2)["spec"]["template"]
    written = template["metadata"]["annotations"][CONFIG]
    [destination] = Config.model_validate(json.loads(written)).workflows.delivery.destinations
    assert (destination.headers["X-Team"], destination.headers["X-Key"].file.name) == ("web", "header")
    [sources] = [volume["projected"]["sources"] for volume in template["spec"]["volumes"] if "projected" in volume]
    mounted = {source["secret"]["items"][0]["path"] for source in sources}
    assert set(re.findall(r'"/etc/noemata/secrets/([^"]+)"', written)) == mounted
    assert len(mounted) == 8
    assert {item.name for item in scheduler_files(FULL) - read_at_start(FULL)} == {"hook"}


def test_a_webhook_s_body_reaches_the_config_as_written_with_its_secrets_mounted():
    body = {"event_action": "trigger", "payload": {"customDetails": [1, None, "{{ summary }}"]}}
    hook = WEBHOOK | {"body": body, "escape": "html", "bodySecretRefs": {"routing_key": {"name": "pd", "key": "key"}}}
    spec = spec_of(workflows={"delivery": {"destinations": [hook]}})
    [destination] = Config.model_validate(config_document(spec)).workflows.delivery.destinations
    assert (destination.body, destination.escape) == (body, "html")
    assert str(destination.body_secrets["routing_key"].file) == "/etc/noemata/secrets/pd/key"
    assert '"pd"' in json.dumps(schedulers.scheduler_deployment(OWNER, spec, "", 1))


def test_only_schema_jobs_get_the_admin_secret():
    parts = jobs.bundle_parts(OWNER, b"x")
    assert "privileged" not in json.dumps(schedulers.scheduler_deployment(OWNER, FULL, "", 2))
    assert "privileged" not in json.dumps(jobs.publish_job(OWNER, FULL, parts, attempt=""))
    assert '{"name": "privileged", "key": "secret"}' in json.dumps(
        jobs.schema_job(OWNER, FULL, "check", inputs="", attempt="")
    )


def test_pod_settings_reach_their_own_pods():
    scheduler = schedulers.scheduler_deployment(OWNER, FULL, "", 2)["spec"]["template"]
    job = jobs.schema_job(OWNER, FULL, "check", inputs="", attempt="")["spec"]["template"]
    assert scheduler["metadata"]["labels"] == OWNER.key.labels("scheduler") | {"team": "web"}
    assert "serviceAccountName" not in scheduler["spec"]
    assert scheduler["spec"]["topologySpreadConstraints"][0]["topologyKey"] == "kubernetes.io/hostname"
    assert (job["metadata"]["annotations"]["sidecar"], job["spec"]["serviceAccountName"]) == ("no", "jobs")
    assert job["spec"]["containers"][0]["env"][-1] == {"name": "TZ", "value": "UTC"}
    assert job["spec"]["imagePullSecrets"] == [{"name": "pull"}]


def test_jobs_run_where_the_schedulers_may_unless_they_say_otherwise():
    places = {"nodeSelector": {"pool": "alerts"}, "tolerations": [{"key": "alerts", "operator": "Exists"}]}
    for own in ({}, {"nodeSelector": {"pool": "jobs"}}):
        job = jobs.schema_job(OWNER, spec_of(schedulerPods=places, jobPods=own), "check", inputs="", attempt="")
        assert job["spec"]["template"]["spec"].items() >= (places | own).items()


def test_a_client_certificate_asks_for_a_check_of_the_image():
    clickhouse = spec_of().clickhouse.document() | {"certSecretRef": {"name": "client"}}
    assert newer_keys(spec_of(clickhouse=clickhouse)) == ["cert_file", "key_file"]


def test_an_annotation_that_leaves_the_spec_leaves_the_service_and_another_controllers_stays():
    live = schedulers.service(OWNER, spec_of(service={"type": "NodePort", "annotations": {"ours": "1"}}))
    assert live["spec"]["type"] == "NodePort"
    live["metadata"] |= {"resourceVersion": "1", "annotations": live["metadata"]["annotations"] | {"theirs": "1"}}
    written = over(schedulers.service(OWNER, spec_of()), live)
    assert written["metadata"]["annotations"] == {"noemata.io/deployment": "prod", "theirs": "1"}


def test_a_large_bundle_is_split_to_fit_config_maps():
    parts = jobs.bundle_parts(OWNER, bytes(2 * jobs.PART_BYTES + 1))
    assert [list(part["binaryData"]) for part in parts] == [["part-0000"], ["part-0001"], ["part-0002"]]


def test_children_of_any_name_have_valid_and_distinct_names():
    names = [
        "prod",
        "a.b",
        "a-b",
        "9lives",
        "a" * 52,
        "a" * 53,
        "a" * 64,
        "a" * 253,
        "a" * 252 + "b",
        "a" * 42 + ".b" * 20,
    ]
    children = [Key("ns", name).child(suffix) for name in names for suffix in ("scheduler", "publish-99")]
    assert len(set(children)) == len(children)
    assert all(re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", child) for child in children)
    assert all(len(Key("ns", name).instance) <= 63 for name in names)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"workflows": {"enabled": True, "selection": "all"}}, 'spec.workflows.selection is "all"'),
        ({"workflows": {"delivery": {"externalLabels": {"severity": "x"}}}}, "spec.workflows.delivery.externalLabels"),
        ({"schedulerPods": {"env": [{"name": ""}] * 25}}, "; and 5 more errors."),
        ({"replicas": 2}, "spec.replicas: more than one replica needs Keeper"),
        ({"keeper": {"hosts": ["keeper:99999"]}}, "spec.keeper.hosts[0]: write a host and a port"),
        ({"keeper": {"tls": True}}, 'spec.keeper: give "hosts", or set "via" to "sql"'),
        ({"fileStore": {"runRetentionDays": 0}}, "spec.fileStore.runRetentionDays"),
        ({"clickhouse": {"url": "http://me:s3cret@host", "serverSecretRef": {"name": "s"}}}, "spec.clickhouse.url"),
    ],
)
def test_the_operator_refuses_what_the_api_server_let_through(change, message):
    refusal = read_spec({"spec": spec_of().document() | change})
    assert (refusal.reason, refusal.stalled) == ("InvalidSpec", True)
    assert message in refusal.message
    assert "s3cret" not in refusal.message


def test_replicas_may_coordinate_through_sql_and_a_change_of_way_is_checked_first():
    spec = read_spec({"spec": spec_of(replicas=3, keeper={"via": "sql"}).document()})
    assert config_document(spec)["keeper"] == {"via": "sql"}
    direct, sql = (spec_of(keeper={"hosts": ["keeper:9181"], "via": via}) for via in ("direct", "sql"))
    assert "via" not in config_document(direct)["keeper"]
    assert schema_inputs(direct) != schema_inputs(sql)


@pytest.mark.parametrize("kind", MODELS)
def test_resources_saved_by_version_1_are_read_whole(kind):
    saved = yaml.safe_load((REPOSITORY / f"tests/fixtures/v1/resources/{kind.lower()}.yaml").read_text())
    for part, model in zip(("spec", "status"), MODELS[kind], strict=True):
        assert model.model_validate(saved[part]).model_dump(exclude_unset=True) == saved[part]


@pytest.mark.parametrize("file", ["noemata.yaml", "production.yaml"])
def test_the_examples_are_valid(file):
    resources = list(yaml.safe_load_all((REPOSITORY / "manifests/example" / file).read_text()))
    [deployment], [workspace] = ([each for each in resources if each["kind"] == kind] for kind in MODELS)
    assert read_spec(deployment).workflows.enabled
    files, misnamed = resource_files(workspace["spec"]["files"])
    catalog = build_catalog(files)
    assert [*misnamed, *catalog.problems] == []
    assert catalog.workflows

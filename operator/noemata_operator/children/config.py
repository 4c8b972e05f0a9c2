"""Turns a spec into `noemata.json`, and says which Secrets that needs."""

from typing import NamedTuple

from noemata_operator.resources.deployment import DeploymentSpec
from noemata_operator.resources.destinations import Destination, HttpOptions
from noemata_operator.resources.fields import CaRef, Json, Model, SecretKeyRef, TlsRefs
from noemata_operator.resources.teams import Team

SECRETS_FOLDER = "/etc/noemata/secrets"
_SECRET_SOURCES = {
    "bearer_token_secret_ref": "bearer_token",
    "url_secret_ref": "url",
    "signing_secret_ref": "signing_secret",
}


class SecretItem(NamedTuple):
    name: str
    key: str
    kind: str = "Secret"

    @property
    def file(self) -> str:
        """No Secret's name has a _."""
        return f"{'' if self.kind == 'Secret' else 'configmap_'}{self.name}/{self.key}"

    @property
    def path(self) -> str:
        return f"{SECRETS_FOLDER}/{self.file}"


def _item(ref: SecretKeyRef | CaRef) -> SecretItem:
    return SecretItem(ref.name, ref.key)


def config_document(spec: DeploymentSpec) -> Json:
    """Defaults are left out, so that an image older than the operator meets no field that it does not know."""
    workflows = _plain(spec.workflows)
    has_teams = spec.teams or spec.enforced_namespace_label or spec.prometheus_rules
    if "destinations" in workflows.get("delivery", {}):
        workflows["delivery"]["destinations"] = [_with_secrets(each) for each in spec.workflows.delivery.destinations]
    return {
        "fs": "remote",
        "namespace": spec.namespace,
        "clickhouse": _with_tls(spec.clickhouse),
        "file_store": _plain(spec.file_store),
        "keeper": spec.keeper and _with_tls(spec.keeper),
        "server": _plain(spec.server) | {"host": "0.0.0.0"},
        "workflows": workflows,
        **({"metrics": metrics} if (metrics := _plain(spec.metrics)) else {}),
        # Even if it is empty, an image that lacks this key refuses it, and so never publishes without the labels.
        **({"teams": [*map(_team, spec.teams)]} if has_teams else {}),
        "telemetry": _with_secrets(spec.telemetry),
    }


def _plain(section: Model) -> Json:
    written = section.model_dump(mode="json", by_alias=False, exclude_defaults=True)
    return {name: value for name, value in written.items() if not name.endswith(("_ref", "_refs"))}


def _with_tls(section: TlsRefs) -> Json:
    return _plain(section) | {field: item.path for field, item in tls_files(section).items()}


def _team(team: Team) -> Json:
    """Its namespaces are the operator's concern, so a change to them restarts no pod."""
    document = {name: value for name, value in _plain(team).items() if not name.startswith("namespace")}
    return document | {field: {"file": item.path} for field, item in _login_files(team).items()}


def _login_files(team: Team) -> dict[str, SecretItem]:
    login = team.query_secret_ref
    return {
        "username": SecretItem(login.name, login.username_key),
        "password": SecretItem(login.name, login.password_key),
    }


def team_files(spec: DeploymentSpec) -> set[SecretItem]:
    """Read at each use. Pods start without them, so that one team's missing Secret stops no other team."""
    return {item for team in spec.teams for item in _login_files(team).values()}


def _with_secrets(options: HttpOptions) -> Json:
    document = _with_tls(options)
    for field, name in _SECRET_SOURCES.items():
        if ref := getattr(options, field, None):
            document[name] = {"file": _item(ref).path}
    if options.header_secret_refs:
        secret = {header: {"file": _item(ref).path} for header, ref in options.header_secret_refs.items()}
        document["headers"] = options.headers | secret
    if refs := _body_secrets(options):
        document["body_secrets"] = {field: {"file": _item(ref).path} for field, ref in refs.items()}
    return document


def _body_secrets(options: HttpOptions) -> dict[str, SecretKeyRef]:
    return (options.body_secret_refs if isinstance(options, Destination) else None) or {}


def tls_files(section: TlsRefs) -> dict[str, SecretItem]:
    files = {"ca_file": _item(section.ca_secret_ref)} if section.ca_secret_ref else {}
    if authority := section.ca_config_map_ref:
        files["ca_file"] = SecretItem(authority.name, authority.key, "ConfigMap")
    if cert := section.cert_secret_ref:
        files |= {"cert_file": SecretItem(cert.name, "tls.crt"), "key_file": SecretItem(cert.name, "tls.key")}
    return files


def secret_variables(spec: DeploymentSpec, *, admin: bool = False) -> dict[str, SecretItem]:
    variables = {}
    logins = {"": spec.clickhouse.server_secret_ref, "ADMIN_": spec.clickhouse.admin_secret_ref if admin else None}
    for prefix, login in logins.items():
        if login:
            variables[f"NOEMATA_CLICKHOUSE__{prefix}USERNAME"] = SecretItem(login.name, login.username_key)
            variables[f"NOEMATA_CLICKHOUSE__{prefix}PASSWORD"] = SecretItem(login.name, login.password_key)
    if spec.keeper and spec.keeper.identity_secret_ref:
        variables["NOEMATA_KEEPER__IDENTITY"] = _item(spec.keeper.identity_secret_ref)
    return variables


def connection_files(spec: DeploymentSpec) -> set[SecretItem]:
    """What every pod needs to reach ClickHouse and Keeper."""
    return {item for section in (spec.clickhouse, spec.keeper) if section for item in tls_files(section).values()}


def _senders(spec: DeploymentSpec) -> list[Destination | HttpOptions]:
    return [*spec.workflows.delivery.destinations, spec.telemetry]


def read_at_start(spec: DeploymentSpec) -> set[SecretItem]:
    """A scheduler sees a change to one of these only when it starts again."""
    certificates = {item for sender in _senders(spec) for item in tls_files(sender).values()}
    return {*secret_variables(spec).values(), *connection_files(spec), *certificates}


def scheduler_files(spec: DeploymentSpec) -> set[SecretItem]:
    files = connection_files(spec)
    for sender in _senders(spec):
        refs = [getattr(sender, field, None) for field in _SECRET_SOURCES]
        files |= set(tls_files(sender).values())
        files |= {
            _item(ref) for ref in (*refs, *sender.header_secret_refs.values(), *_body_secrets(sender).values()) if ref
        }
    return files

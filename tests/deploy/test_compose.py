"""All that docker-compose.yml names must exist. No test here needs a Docker engine."""

import json
import os
import re
import shlex
import shutil
import stat
import subprocess
import sys
import tomllib
from pathlib import Path, PurePosixPath

import click
import pytest
import yaml
from standardwebhooks import Webhook

from amends.app.settings import Settings
from amends.cli.main import amends as group
from amends.domain.roles import Role
from support.processes import eventually, free_port, kill, listening
from support.servers import Server

ROOT = Path(__file__).parents[2]
TEXT = (ROOT / "docker-compose.yml").read_text()
COMPOSE = yaml.safe_load(TEXT)
SERVICES = COMPOSE["services"]
OURS = [name for name, service in SERVICES.items() if "build" in service]
DOCKERFILE = (ROOT / "Dockerfile").read_text()
SETTINGS = {field.alias for field in Settings.model_fields.values()} - {"AMENDS_SECRETS"}
VARIABLE = re.compile(r"\$\{(\w+):([-?])([^}]*)\}")
REQUIRED = {name for name, kind, _ in VARIABLE.findall(TEXT) if kind == "?"}
MONITORS = {"prometheus": "prometheus", "alertmanager": "prometheus-alertmanager"}


def filled(value, secrets):
    """Substitute variables as Compose does, for the two forms that the file uses."""
    text = VARIABLE.sub(lambda it: secrets[it[1]] if it[2] == "?" else it[3], str(value))
    assert "$" not in text
    return text


def environment(name, secrets):
    given = SERVICES[name].get("environment", {})
    return {key: filled(value, secrets) for key, value in given.items()}


def mounts(name):
    """Return the source of each path that is mounted in the container."""
    parts = (filled(volume, {}).split(":") for volume in SERVICES[name]["volumes"])
    return {target: source for source, target, *_ in parts}


def source_of(name, path):
    """Return the repository's file that a container sees at this path, or its volume's name."""
    path = PurePosixPath(path)
    [(target, source)] = [each for each in mounts(name).items() if path.is_relative_to(each[0])]
    return ROOT / source / path.relative_to(target) if source.startswith("./") else source


def flags(name):
    return dict(flag.split("=") for flag in SERVICES[name]["command"])


def config_of(name):
    return yaml.safe_load(source_of(name, flags(name)["--config.file"]).read_text())


def provisioned(kind):
    [path] = [p for p in mounts("grafana") if p.startswith(f"/etc/grafana/provisioning/{kind}/")]
    return yaml.safe_load(source_of("grafana", path).read_text())


def options(arguments):
    """Parse a command line. Raise if amends lacks the command or an option, or refuses a value."""
    command, context = group, click.Context(group)
    while isinstance(command, click.Group):
        _, command, arguments = command.resolve_command(context, arguments)
    return command.make_context(command.name, arguments).params


def listens_on(name):
    if name == "server":
        return {options(SERVICES[name]["command"])["port"]}
    if name == "kafka":
        listeners = SERVICES[name]["environment"]["KAFKA_LISTENERS"]
        return set(map(int, re.findall(r":(\d+)", listeners)))
    # The images' defaults.
    return {{"clickhouse": 8123, "prometheus": 9090, "alertmanager": 9093, "grafana": 3000}[name]}


def reached(name, address):
    """Return the service that the service `name` reaches at this address, or None."""
    host, port = address.removeprefix("http://").split(":")
    own, other = (set(SERVICES[each].get("networks", ["default"])) for each in (name, host))
    return host if own & other and int(port) in listens_on(host) else None


def make_secrets(folder):
    subprocess.run([folder / "deploy/make-secrets.sh"], check=True, capture_output=True)
    return dict(line.split("=") for line in (folder / ".env").read_text().splitlines())


@pytest.fixture
def clone(tmp_path):
    shutil.copytree(ROOT / "deploy", tmp_path / "clone/deploy")
    return Path(shutil.copy(ROOT / "docker-compose.yml", tmp_path / "clone")).parent


@pytest.fixture
def secrets(clone):
    return make_secrets(clone)


def test_every_command_and_option_exists_and_each_role_runs_once():
    given = {name: options(SERVICES[name]["command"]) for name in OURS if name != "metrics-token"}
    manual = (ROOT / "docs/operating/deployment.md").read_text()
    suggested = re.findall(r"docker compose exec (\S+) amends ([^`#\n]+)", TEXT + manual)

    assert sorted(role for each in given.values() for role in each.get("names", ())) == sorted(Role)
    assert (given["server"]["no_workers"], given["server"]["host"]) == (True, "0.0.0.0")
    assert options(json.loads(re.search(r"^CMD (.*)", DOCKERFILE, re.MULTILINE)[1]))
    assert suggested
    for name, line in suggested:
        assert name in given
        options(shlex.split(line))


@pytest.mark.parametrize("name", OURS)
def test_every_setting_exists_and_together_they_are_valid(name, secrets):
    given = dict(re.findall(r"(AMENDS_\w+)=(\S+)", DOCKERFILE)) | environment(name, secrets)

    settings = Settings.from_environment(given)

    assert set(given) <= SETTINGS
    assert reached(name, settings.kafka) == "kafka"
    assert settings.kafka in SERVICES["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    if "command" in SERVICES[name]:
        database = environment("clickhouse", secrets)
        assert reached(name, settings.clickhouse) == "clickhouse"
        assert settings.clickhouse_user == database["CLICKHOUSE_USER"]
        assert settings.clickhouse_password == database["CLICKHOUSE_PASSWORD"]
        assert source_of(name, settings.data) in COMPOSE["volumes"]
        Settings(catalog=source_of(name, settings.catalog)).load_catalog()


def test_every_kafka_setting_is_one_that_this_version_of_the_broker_has(broker):
    log = broker.log.read_text()
    known = re.findall(r"^\t([\w.]+) = ", log.partition("KafkaConfig values:")[2], re.MULTILINE)
    kafka = SERVICES["kafka"]
    given = {name.removeprefix("KAFKA_").lower().replace("_", ".") for name in kafka["environment"]}

    assert given - set(known) == set()
    assert f"Kafka version: {kafka['image'].partition(':')[2]}\n" in log


@pytest.mark.parametrize("name", SERVICES)
def test_what_is_mounted_exists_and_files_are_read_only(name):
    for volume in SERVICES[name]["volumes"]:
        source, _, *mode = filled(volume, {}).split(":")
        if source.startswith("./"):
            assert ((ROOT / source).exists(), mode) == (True, ["ro"]), volume
        else:
            assert source in COMPOSE["volumes"]


def test_every_service_is_pinned_is_not_root_and_is_published_only_on_loopback():
    last_stage = DOCKERFILE.rpartition("\nFROM ")[2]
    own_user = re.findall(r"^USER (\S+)", last_stage, re.MULTILINE)[-1]
    owned = re.search(rf"--uid {own_user} (\w+) && install -d -o \1 (.*)", last_stage)[2].split()

    for image in re.findall(r"^(?:FROM| +image:) (\S+)", DOCKERFILE + TEXT, re.MULTILINE):
        assert re.search(r":v?\d+\.\d+\.\d+", image), image
    for name, service in SERVICES.items():
        user = service.get("user", own_user) if name in OURS else service["user"]
        assert str(user).partition(":")[0] not in ("root", "0", "")
        for published in service.get("ports", ()):
            host, _, port = published.split(":")
            assert (host, int(port) in listens_on(name)) == ("127.0.0.1", True), published
    for name in OURS:
        assert {at for at, source in mounts(name).items() if "/" not in source} <= set(owned)


def test_kafka_takes_no_login_and_so_cannot_be_reached_from_the_host():
    kafka = SERVICES["kafka"]

    assert not {"ports", "network_mode"} & set(kafka)
    assert kafka["environment"]["KAFKA_ADVERTISED_LISTENERS"] == "INTERNAL://kafka:19092"


def test_the_image_has_the_built_in_compensators_and_all_that_its_build_reads():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    first, *rest = (ROOT / ".dockerignore").read_text().split()
    linked = [path.resolve().name for path in (ROOT / "amends").iterdir() if path.is_symlink()]
    needed = {"amends", *linked, "pyproject.toml", project["readme"], *project["license-files"]}
    extras = set(re.search(r"/source\[(.*?)\]", DOCKERFILE)[1].split(","))

    assert first == "*"
    assert {line[1:] for line in rest if line.startswith("!")} == needed | {"constraints.txt"}
    assert {"stripe", "twilio"} <= extras <= set(project["optional-dependencies"])


def test_no_secret_has_a_default_and_a_missing_one_says_what_to_do():
    given = [
        value
        for service in SERVICES.values()
        for key, value in service.get("environment", {}).items()
        if re.search("SECRET|TOKEN|PASSWORD|KEY", key)
    ]

    assert {f"${{{name}:?run deploy/make-secrets.sh}}" for name in REQUIRED} == set(given)
    assert not re.search(r"://\S*@", TEXT)
    # If one of these were left out, it would get a default or turn a check off.
    assert {"AMENDS_TOKEN", "AMENDS_ID_SECRET"} <= set(SERVICES["server"]["environment"])
    assert {"GF_SECURITY_ADMIN_PASSWORD", "GF_SECURITY_SECRET_KEY"} <= set(
        SERVICES["grafana"]["environment"]
    )


def test_only_the_compensator_has_credentials_that_move_money():
    def signs(service):
        return "AMENDS_WEBHOOK_SECRET" in service.get("environment", {})

    trusted = [each for each in SERVICES.values() if "env_file" in each or signs(each)]

    assert trusted == [SERVICES["compensator"]]
    assert signs(trusted[0])
    assert options(trusted[0]["command"])["names"] == (Role.COMPENSATOR,)


def test_the_script_makes_each_secret_once_for_its_owner_alone(clone, secrets):
    own_files = [".env", *(each["path"] for each in SERVICES["compensator"]["env_file"])]

    assert set(secrets) == REQUIRED
    assert len({value for value in secrets.values() if len(value) >= 64}) == len(REQUIRED)
    assert Webhook(secrets["AMENDS_WEBHOOK_SECRET"])
    assert make_secrets(clone) == secrets
    for name in own_files:
        assert stat.S_IMODE((clone / name).stat().st_mode) == 0o600
        assert name in (ROOT / ".gitignore").read_text().split()

    (clone / ".env").write_text("GRAFANA_PASSWORD=\nADMIN_TOKEN=mine-with-no-line-end")
    again = make_secrets(clone)

    assert again.pop("ADMIN_TOKEN") == "mine-with-no-line-end"
    assert len(set(again.values()) - {"", *secrets.values()}) == len(REQUIRED) - 1


def test_the_monitors_name_only_services_and_files_that_they_can_reach():
    prometheus, grafana = config_of("prometheus"), SERVICES["grafana"]["environment"]
    folder = PurePosixPath(flags("prometheus")["--config.file"]).parent
    [job], [managers] = prometheus["scrape_configs"], prometheus["alerting"]["alertmanagers"]
    [source] = provisioned("datasources")["datasources"]
    [provider] = provisioned("dashboards")["providers"]
    home = PurePosixPath(grafana["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    dashboard = json.loads(source_of("grafana", home).read_text())

    def targets(section):
        listed = section["static_configs"]
        return [reached("prometheus", at) for each in listed for at in each["targets"]]

    assert (targets(job), targets(managers)) == (["server"], ["alertmanager"])
    assert [source_of("prometheus", folder / name) for name in prometheus["rule_files"]] == [
        ROOT / "deploy/prometheus/alerts.yml"
    ]
    assert "://" not in str(config_of("alertmanager"))
    assert reached("grafana", source["url"]) == "prometheus"
    assert source["jsonData"]["timeInterval"] == prometheus["global"]["scrape_interval"]
    assert dashboard["templating"]["list"][0]["query"] == source["type"]
    assert provider["options"]["path"] == str(home.parent)
    assert {reached(name, "kafka:19092") for name in (*MONITORS, "grafana")} == {None}


@pytest.mark.parametrize("name", MONITORS)
def test_the_real_program_starts_with_the_flags_and_the_config(name, tmp_path):
    """tests/deploy/test_prometheus.py puts the same files through promtool and amtool."""
    given, port = flags(name), free_port()
    [storage] = [flag for flag in given if flag.startswith("--storage.")]
    assert source_of(name, given[storage]) in COMPOSE["volumes"]
    config = source_of(name, given["--config.file"])
    # On loopback, so that it looks up no host.
    text = re.sub(r'"\w+:\d+"', f'"127.0.0.1:{free_port()}"', config.read_text())
    (copy := tmp_path / config.name).write_text(text)
    given |= {"--config.file": copy, storage: tmp_path, "--web.listen-address": f"127.0.0.1:{port}"}

    with (tmp_path / "log").open("w") as log:
        arguments = [f"{flag}={value}" for flag, value in given.items()]
        process = subprocess.Popen([MONITORS[name], *arguments], stderr=log)

    def is_up():
        output = (tmp_path / "log").read_text()
        assert process.poll() is None, output
        return "Completed loading of configuration file" in output and listening(port)

    try:
        eventually(is_up)
    finally:
        kill(process)


def test_prometheus_gets_a_new_viewers_token_at_each_start_and_the_health_check_can_fail(amends):
    shell, script, written = SERVICES["metrics-token"]["entrypoint"]
    [job] = config_of("prometheus")["scrape_configs"]
    read = PurePosixPath("/etc/prometheus", job["authorization"]["credentials_file"])
    assert source_of("metrics-token", written) == source_of("prometheus", read)
    assert PurePosixPath(written).name == read.name
    file, server = amends.folder / "token" / read.name, Server(amends, "--no-workers")
    env = amends.env | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def start():
        command = [shell, source_of("metrics-token", script), file]
        subprocess.run(command, cwd=amends.folder, env=env, check=True, umask=0o022)
        assert file.stat().st_mode & stat.S_IROTH  # Prometheus runs as another user.
        return file.read_text().strip()

    def is_healthy():
        _, *check = SERVICES["server"]["healthcheck"]["test"]
        [port] = listens_on("server")
        check = [part.replace(f":{port}/", f":{server.port}/") for part in check]
        return subprocess.run(check, env=env, capture_output=True).returncode == 0

    old, new = start(), start()

    assert [server.ask("/metrics", token=token).status for token in (old, new)] == [401, 200]
    assert server.ask("/v1/events", [], token=new).status == 403
    assert is_healthy()
    kill(server.process)
    assert not is_healthy()


def real_compose():
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]):
            asked = subprocess.run([*command, "version"], capture_output=True, text=True)
            if asked.stdout.startswith("Docker Compose version"):
                return command
    assert not os.environ.get("CI"), "Docker Compose is not installed"
    pytest.skip("Docker Compose is not installed")


def test_compose_stops_without_the_secrets_and_with_them_reads_the_file_as_these_tests_do(clone):
    command = [*real_compose(), "config", "--format", "json"]
    env = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}

    stopped = subprocess.run(command, cwd=clone, env=env, capture_output=True, text=True)
    secrets = make_secrets(clone)
    (clone / "compensator.env").write_text("STRIPE_API_KEY=sk_test_1\n")
    read = json.loads(subprocess.check_output(command, cwd=clone, env=env))["services"]

    assert (stopped.returncode > 0, "run deploy/make-secrets.sh" in stopped.stderr) == (True, True)
    assert read["compensator"]["environment"].pop("STRIPE_API_KEY") == "sk_test_1"
    assert {name: each.get("environment", {}) for name, each in read.items()} == {
        name: environment(name, secrets) for name in SERVICES
    }

"""The host's own curl, git, pip, npm and apt-get, told nothing of the proxy, behind an allowlist."""

import re

import pytest
from support.marks import needs
from support.pool import PYTHON

from .mirror import ALLOWED, FILE, GREETING, PORTS, REFUSED, Mirror, build

# Each fetches from $URL and prints the greeting. Its options name the CA and shut out the host's settings.
CURL = f"""
    curl -fsS --cacert ca.pem -o file "$URL/file"
    test $(wc -c < file) = {len(FILE)}
    uniq file
"""
GIT = """
    GIT_CONFIG_NOSYSTEM=1 GIT_SSL_CAINFO=$PWD/ca.pem git clone -q "$URL/tiny.git"
    cat tiny/greeting
"""
# Only with -vv does pip say why it skipped an index that it asked over HTTP.
PIP = f"""
    test $SCHEME = https || export PIP_TRUSTED_HOST=$HOST
    PIP_CONFIG_FILE=/dev/null {PYTHON} -m pip install -vv --retries 0 --disable-pip-version-check \
        --cert ca.pem --index-url "$URL/simple" --target packages tiny >&2
    {PYTHON} packages/tiny.py
"""
NPM = """
    echo {} > package.json
    npm install --globalconfig "$PWD/npmrc" --no-audit --no-update-notifier --fetch-retries 0 \
        --cafile ca.pem --registry "$URL/npm-$SCHEME/" tiny >&2
    node node_modules/tiny
"""
APT = """
    mkdir -p etc/apt var/lib/apt/lists/partial var/cache/apt/archives/partial
    echo "deb [trusted=yes] $URL/debian ./" > etc/apt/sources.list
    cat > apt.conf <<END
        Dir "$PWD"; Dir::State::status "/dev/null"; APT::Sandbox::User "$(id -un 2>/dev/null)";
        Acquire::https::CaInfo "$PWD/ca.pem"; Acquire::Retries "0";
END
    export APT_CONFIG=$PWD/apt.conf
    apt-get update --error-on=any >&2
    apt-cache show tiny | sed -n 's/^Description: //p'
"""
CLIENTS = [
    pytest.param(CURL, id="curl", marks=needs("curl")),
    pytest.param(GIT, id="git"),
    pytest.param(PIP, id="pip", marks=needs("pip3")),
    pytest.param(NPM, id="npm", marks=needs("npm")),
    pytest.param(APT, id="apt-get", marks=needs("apt-get")),
]
QUICK = {("view", "http"), ("plain", "https")}
WAYS = [
    pytest.param(kind, scheme, marks=[] if (kind, scheme) in QUICK else pytest.mark.release_check)
    for kind in ("view", "plain", "dedicated")
    for scheme in PORTS
]

pytestmark = [needs("git"), needs("openssl")]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build(tmp_path_factory.mktemp("mirror"))


@pytest.fixture
def mirror(outside, built):
    return Mirror(outside, built)


@pytest.mark.parametrize("script", CLIENTS)
@pytest.mark.parametrize(("kind", "scheme"), WAYS)
def test_a_client_reaches_a_listed_host_and_gets_403_for_another(mirror, sandbox, kind, scheme, script):
    box = sandbox([ALLOWED])
    box.write("ca.pem", mirror.ca)

    def fetch_from(host):
        return box.run(
            ["sh", "-ec", script], env={"URL": f"{scheme}://{host}", "SCHEME": scheme, "HOST": host}
        )

    refused = fetch_from(REFUSED)
    assert refused.exit_code != 0 and re.search(r"(?<![\w./-])403\b(?![./-]\w)", refused.stderr), (
        refused.stderr
    )
    assert mirror.asked == set()

    allowed = fetch_from(ALLOWED)
    assert (allowed.exit_code, allowed.stdout) == (0, f"{GREETING}\n"), allowed.stderr
    assert mirror.asked == {(PORTS[scheme], ALLOWED)}
    if kind != "dedicated":
        assert set(box.get("").ok()["usage"]["denied"]) == {f"{REFUSED}:{PORTS[scheme]}"}

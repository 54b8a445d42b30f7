#!/bin/sh
# Grants one Kafka principal what it needs of a ledger, and no more. See docs/operating/kafka.md.
# The options after the principal go to kafka-acls.sh, which has to be on the PATH.
set -eu

usage() {
  echo "Usage: $0 ledger|retention|restore|agent|sdk User:NAME --bootstrap-server HOST:PORT [...]" >&2
  exit 2
}

[ $# -ge 3 ] || usage
kind=$1 principal=$2 prefix=${AMENDS_PREFIX:-amends}
shift 2

allow() {
  kafka-acls.sh --add --allow-principal "$principal" "$@"
}

case $kind in
  ledger)
    allow "$@" --resource-pattern-type prefixed --topic "$prefix." \
      --operation Create --operation DescribeConfigs --operation Read --operation Write
    allow "$@" --resource-pattern-type prefixed --group "$prefix." --operation Read
    ;;
  retention)
    allow "$@" --topic "$prefix.actions" --topic "$prefix.undos" --topic "$prefix.rejects" \
      --operation Delete
    ;;
  restore)
    allow "$@" --resource-pattern-type prefixed --topic "$prefix." \
      --operation Alter --operation AlterConfigs --operation Delete
    ;;
  agent)
    allow "$@" --topic "$prefix.actions" --topic "$prefix.undos" --operation Write
    ;;
  sdk)
    allow "$@" --topic "$prefix.actions" --topic "$prefix.holds" --topic "$prefix.keys" \
      --operation Write
    allow "$@" --topic "$prefix.controls" --topic "$prefix.holds" --topic "$prefix.decisions" \
      --topic "$prefix.checksums" --topic "$prefix.keys" --operation Read
    # The SDK holds its events back while a restore is under way, if it can see this topic.
    allow "$@" --topic "$prefix.restoring" --operation Describe
    ;;
  *)
    usage
    ;;
esac

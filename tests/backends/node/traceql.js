// node traceql.js QUERY...: prints, as JSON, the queries that Grafana's grammar rejects.
import { parser } from "@grafana/lezer-traceql";

function isRejected(query) {
  let rejected = false;
  parser.parse(query).iterate({ enter: (node) => void (rejected ||= node.type.isError) });
  return rejected;
}

console.log(JSON.stringify(process.argv.slice(2).filter(isRejected)));

// node send.js grpc|proto|http URL: one tool span through the real JavaScript SDK.
import { BasicTracerProvider, BatchSpanProcessor } from "@opentelemetry/sdk-trace-base";

const [exporter, url] = process.argv.slice(2);
const { OTLPTraceExporter } = await import(`@opentelemetry/exporter-trace-otlp-${exporter}`);
const provider = new BasicTracerProvider({ spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter({ url }))] });
const attributes = {
  "ai.operationId": "ai.toolCall",
  "ai.toolCall.args": JSON.stringify({ code: 'require("fs");\nnew Function(body)' }),
  "ai.toolCall.result": "cut in a pair \ud83e",
  count: 2 ** 40,
};
provider.getTracer("test").startSpan("ai.toolCall", { attributes }).end();
await provider.forceFlush();
await provider.shutdown();

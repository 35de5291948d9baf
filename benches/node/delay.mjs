// A proxy that adds about a millisecond to each round trip: node delay.mjs OWN_PORT MYSQL_PORT
import { connect, createServer } from "node:net";

const [own, mysql] = process.argv.slice(2).map(Number);
createServer({ noDelay: true }, (client) => {
  const server = connect({ host: "127.0.0.1", port: mysql, noDelay: true });
  client.on("data", (bytes) => setTimeout(() => server.write(bytes), 1));
  server.pipe(client);
  client.on("error", () => {}).on("close", () => server.destroy());
  server.on("error", () => {}).on("close", () => client.destroy());
}).listen(own, "127.0.0.1");

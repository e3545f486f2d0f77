// Usage: node driver.cjs CHROMIUM
// Drives tabs that share one cookie jar. Each line of stdin is `[action, tab, ...arguments]`, and is answered
// with a line of `{"value"}` or `{"error"}`.

const readline = require("node:readline");
const { chromium } = require("playwright-core");

const flags = [
  "--disable-gpu",
  "--disable-quic",
  "--no-proxy-server",
  "--host-resolver-rules=MAP *.preview.test 127.0.0.1",
];

const actions = {
  open: async ({ page }, url) => (await page.goto(url)).status(),
  evaluate: ({ page }, source, argument) => page.evaluate(`(${source})(${JSON.stringify(argument)})`),
  wait: async ({ page }, expression) => void (await page.waitForFunction(expression, null, { polling: 50 })),
  click: ({ page }, selector) => page.click(selector),
  cookies: ({ page }) => page.context().cookies(),
  sockets: ({ sockets }) => sockets.map((socket) => ({ url: socket.url(), closed: socket.isClosed() })),
  screenshot: async ({ page }) => (await page.screenshot()).toString("base64"),
};

async function newTab(context) {
  const tab = { page: await context.newPage(), sockets: [] };
  tab.page.on("websocket", (socket) => tab.sockets.push(socket));
  return tab;
}

async function main() {
  const browser = await chromium.launch({ executablePath: process.argv[2], args: flags });
  const context = await browser.newContext();
  const tabs = {};
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [action, name, ...rest] = JSON.parse(line);
    try {
      tabs[name] ??= await newTab(context);
      console.log(JSON.stringify({ value: (await actions[action](tabs[name], ...rest)) ?? null }));
    } catch (error) {
      console.log(JSON.stringify({ error: error.message }));
    }
  }
  await browser.close();
}

main();

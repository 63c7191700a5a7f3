// The terminal on a job's page. xterm.js is fetched when the first shell is opened.
"use strict";
{
  const card = document.getElementById("terminal");
  const [form, button, status] = ["form", "button", "[role=status]"].map((name) => card.querySelector(name));
  let terminal, socket;

  function load(name) {
    const src = new URL(name, new URL(card.dataset.library, location));
    return new Promise((onload, onerror) => {
      document.head.append(Object.assign(document.createElement("script"), { src, onload, onerror }));
    });
  }

  function send(frame) {
    if (socket?.readyState === WebSocket.OPEN) socket.send(frame instanceof Uint8Array ? frame : JSON.stringify(frame));
  }

  async function makeTerminal() {
    await Promise.all(["xterm.js", "addon-fit.js"].map(load));
    const screen = card.appendChild(Object.assign(document.createElement("div"), { className: "screen" }));
    const made = new Terminal({ fontSize: 13, cursorBlink: true });
    const fitting = new FitAddon.FitAddon();
    made.loadAddon(fitting);
    made.open(screen);
    fitting.fit();
    new ResizeObserver(() => fitting.fit()).observe(screen);
    made.onData((text) => send(new TextEncoder().encode(text)));
    made.onBinary((text) => send(Uint8Array.from(text, (letter) => letter.charCodeAt(0))));
    made.onResize(({ cols, rows }) => send({ type: "resize", cols, rows }));
    return made;
  }

  function connect() {
    const { op, replica } = Object.fromEntries(new FormData(form));
    let ending = "The connection broke.";
    socket = new WebSocket(location.origin.replace(/^http/, "ws") + card.dataset.socket);
    socket.binaryType = "arraybuffer";
    socket.onopen = () => {
      const { cols, rows } = terminal;
      send({ path: "/terminal", body: { jobAddress: card.dataset.job, op, replica: replica && Number(replica), cols, rows } });
    };
    socket.onmessage = ({ data }) => {
      if (typeof data !== "string") {
        status.textContent = "Connected";
        terminal.write(new Uint8Array(data));
        return;
      }
      const { message, code } = JSON.parse(data);
      ending = message ?? (code === null ? "The shell has ended." : `The shell exited with ${code}.`);
    };
    socket.onclose = () => disconnect(ending);
    button.textContent = "Close";
    terminal.reset();
    terminal.focus();
  }

  function disconnect(why) {
    socket.onmessage = socket.onclose = null;
    socket.close();
    socket = null;
    status.textContent = why;
    button.textContent = "Open a shell";
  }

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (socket) return disconnect("Closed");
    status.textContent = "Connecting…";
    button.disabled = true;
    terminal ??= await makeTerminal().catch(() => null);
    button.disabled = false;
    if (terminal) connect();
    else status.textContent = "The terminal could not be loaded.";
  });
}

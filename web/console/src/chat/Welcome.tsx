import { Logo } from "../ui/Logo.tsx";

export function Welcome() {
  return (
    <div className="welcome column">
      <Logo size={44} />
      <h2>What would you like to know?</h2>
      <p className="muted">
        Answers can draw on <a href="#/notes">your notes</a>, and say which they used.
      </p>
    </div>
  );
}

import { ShareList } from "./ShareList.tsx";

export default function SharesPage() {
  return (
    <>
      <p className="muted">
        Make a link with the Share button at the top of a chat. It stops working when you revoke it, or delete
        the chat or a message that it shows.
      </p>
      <ShareList />
    </>
  );
}

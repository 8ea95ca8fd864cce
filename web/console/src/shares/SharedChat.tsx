/** The page that a share's link opens. It needs no key, unless the share is for an organisation. */

import { useInfiniteQuery } from "@tanstack/react-query";
import type { Reply } from "anabranch-client";
import { get, withQuery } from "../lib/api.ts";
import { moment } from "../lib/format.ts";
import { statusOf } from "../lib/queries.ts";
import { apiKey } from "../lib/session.ts";
import { useValue } from "../lib/value.ts";
import { Markdown } from "../markdown/Markdown.tsx";
import { useTitle } from "../shell/PageHeader.tsx";
import { SignIn } from "../shell/SignIn.tsx";
import { ThemeButton } from "../shell/ThemeButton.tsx";
import { Loaded, ShowMore } from "../ui/Loaded.tsx";
import { Logo } from "../ui/Logo.tsx";

export function SharedChat({ token }: { token: string }) {
  const hasKey = useValue(apiKey) !== null;
  const chat = useInfiniteQuery({
    queryKey: ["shared", token, hasKey],
    queryFn: ({ pageParam: cursor, signal }) =>
      get<Reply<"SharedChat">>(withQuery(`/v1/shared/${token}`, { cursor }), signal),
    initialPageParam: null as string | null,
    getNextPageParam: (page) => page.next_cursor,
    // What a share shows never changes, and many may be reading it.
    staleTime: "static",
  });
  const first = chat.data?.pages[0];
  const status = statusOf(chat.error);
  const title = first?.title || "Shared chat";
  useTitle(title);

  if (status === 401) return <SignIn problem="This chat is shared only with people who are signed in." />;
  return (
    <main className="shared column">
      <header>
        <a className="brand" href="#/">
          <Logo size={24} />
          Anabranch
        </a>
        <ThemeButton />
      </header>
      <h1 dir="auto">{status === 404 ? "This chat is not here" : title}</h1>
      {first && <p className="muted">A copy of a chat, as it was on {moment(first.created_at)}.</p>}
      {status === 404 ? (
        <p className="muted">
          The link is not whole, has ended or was revoked, or is for another organisation.
        </p>
      ) : (
        <div className="shared-messages">
          <Loaded query={chat}>
            {({ pages }) =>
              // biome-ignore lint/suspicious/noArrayIndexKey: a shared message is known by its place
              pages.flatMap((page) => page.messages).map((each, place) => <Message key={place} {...each} />)
            }
          </Loaded>
          <ShowMore list={chat} />
        </div>
      )}
    </main>
  );
}

function Message({ role, content }: Reply<"SharedMessage">) {
  return role === "user" ? (
    <article className="question" aria-label="Question">
      <p dir="auto">{content || <em className="muted">A file, which is not shared</em>}</p>
    </article>
  ) : (
    <article className="answer" aria-label="Answer">
      <Markdown text={content} />
    </article>
  );
}

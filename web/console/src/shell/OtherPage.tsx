import { useAccount } from "../lib/account.ts";
import { useOnDemand } from "../lib/onDemand.ts";
import { Loaded } from "../ui/Loaded.tsx";
import { PageHeader } from "./PageHeader.tsx";
import { ADMIN_PAGES, type PageEntry } from "./pages.ts";

/** Any page but the chat. Those for admins are tabs of one another. */
export function OtherPage({ page }: { page: PageEntry }) {
  const { admin } = useAccount();
  const isForAdmins = ADMIN_PAGES.includes(page);
  return (
    <>
      <PageHeader title={isForAdmins ? `Admin: ${page.title}` : page.title} />
      {/* A page starts at its top, and a tab keeps the focus. */}
      <div className="page" key={isForAdmins ? "admin" : page.view}>
        <div>
          {isForAdmins && admin && <Tabs current={page} />}
          {isForAdmins && !admin ? (
            <p className="card nothing">Only an admin can open this page.</p>
          ) : (
            <Content key={page.view} page={page} />
          )}
        </div>
      </div>
    </>
  );
}

function Content({ page }: { page: PageEntry }) {
  const code = useOnDemand(page.view, page.load);
  return <Loaded query={code}>{({ default: Page }) => <Page />}</Loaded>;
}

function Tabs({ current }: { current: PageEntry }) {
  return (
    <nav className="tabs" aria-label="Admin pages">
      {ADMIN_PAGES.map((page) => (
        <a key={page.view} href={`#/${page.view}`} aria-current={page === current ? "page" : undefined}>
          {page.title}
        </a>
      ))}
    </nav>
  );
}

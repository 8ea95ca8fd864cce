import { AdminFrame } from "../admin/AdminFrame.tsx";
import { useOnDemand } from "../lib/onDemand.ts";
import { Loaded } from "../ui/Loaded.tsx";
import { PageHeader } from "./PageHeader.tsx";
import { ADMIN_PAGES, type PageEntry } from "./pages.ts";

/** Any page but the chat. Those for admins are tabs of one another. */
export function OtherPage({ page }: { page: PageEntry }) {
  const content = <Content key={page.view} page={page} />;
  const isForAdmins = ADMIN_PAGES.includes(page);
  return (
    <>
      <PageHeader title={isForAdmins ? `Admin: ${page.title}` : page.title} />
      {/* A page starts at its top, and a tab keeps the focus. */}
      <div className="page" key={isForAdmins ? "admin" : page.view}>
        <div>{isForAdmins ? <AdminFrame page={page}>{content}</AdminFrame> : content}</div>
      </div>
    </>
  );
}

function Content({ page }: { page: PageEntry }) {
  const code = useOnDemand(page.view, page.load);
  return <Loaded query={code}>{({ default: Page }) => <Page />}</Loaded>;
}

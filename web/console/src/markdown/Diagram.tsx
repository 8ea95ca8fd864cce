import { skipToken, useQuery } from "@tanstack/react-query";
import { memo, useState } from "react";
import { useOnDemand } from "../lib/onDemand.ts";
import { Button } from "../ui/Button.tsx";
import { CodeBlock } from "./CodeBlock.tsx";

/** A Mermaid diagram as an image, in which nothing can run or be fetched whatever the model wrote. */
export const Diagram = memo(function Diagram({ code }: { code: string }) {
  const { data: drawing } = useOnDemand("drawing", () => import("./drawing.ts"));
  const { data: image, isPending } = useQuery({
    queryKey: ["diagram", code],
    queryFn: drawing ? () => drawing.draw(code) : skipToken,
    staleTime: "static",
  });
  const [brokenImage, setBrokenImage] = useState<string>();
  const [showsText, setShowsText] = useState(false);
  const drawn = image && image !== brokenImage;
  return (
    <figure className="diagram">
      {drawn && (
        <>
          <div tabIndex={0}>
            <img src={image} alt="Diagram" onError={() => setBrokenImage(image)} />
          </div>
          <Button className="button quiet" aria-expanded={showsText} onClick={() => setShowsText(!showsText)}>
            {showsText ? "Hide its text" : "Show as text"}
          </Button>
        </>
      )}
      {(showsText || !drawn) && <CodeBlock code={code} language="mermaid" growing={false} />}
      {!isPending && !drawn && <figcaption className="muted">This diagram cannot be drawn here.</figcaption>}
    </figure>
  );
});

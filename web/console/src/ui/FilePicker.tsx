import { type ComponentProps, type ReactNode, useRef } from "react";

interface Props extends Pick<ComponentProps<"input">, "accept" | "multiple"> {
  folder?: boolean;
  onPick: (files: File[]) => void;
  /** Makes the button that opens the browser's own dialog. */
  children: (open: () => void) => ReactNode;
}

export function FilePicker({ folder, onPick, children, ...rest }: Props) {
  const input = useRef<HTMLInputElement>(null);
  return (
    <>
      {children(() => input.current?.click())}
      <input
        ref={input}
        type="file"
        hidden
        {...rest}
        {...(folder && { webkitdirectory: "" })}
        onChange={({ target }) => {
          onPick([...(target.files ?? [])]);
          // The same file can then be picked again.
          target.value = "";
        }}
      />
    </>
  );
}

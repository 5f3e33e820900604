(* Runs many computations on fibers, whose stacks start at a few hundred bytes. *)
open Effect
open Effect.Deep

type _ Effect.t += Yield : int -> int Effect.t

let[@inline never] rec count depth = if depth = 0 then perform (Yield depth) else 1 + count (depth - 1)

let run depth =
  try_with count depth
    { effc = (fun (type a) (raised : a Effect.t) ->
          match raised with
          | Yield number -> Some (fun (rest : (a, _) continuation) -> continue rest (number + 1))
          | _ -> None) }

let () =
  let sums = List.init 20000 (fun round -> run (round mod 300)) in
  Printf.printf "%d\n" (List.fold_left ( + ) 0 (List.map (fun sum -> String.length (string_of_int sum)) sums))

select name from stats
where value > 0
  and (severity in ('error', 'data_loss') or name glob '*_errors' or name = 'tokenizer_skipped_packets')
union all
select 'no slices' where not exists (select 1 from slice)

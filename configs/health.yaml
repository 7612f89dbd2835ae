description: Acceptance tests of each device's arithmetic, memory and links.
select: workload:micro

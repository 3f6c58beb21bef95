;; A mail filter that names a message's commonest word in a header.
(use-modules (mailutils mailutils) (srfi srfi-1))

(define (count-words body)
  (let ((counts (make-hash-table)))
    (do ((line (mu-body-read-line body) (mu-body-read-line body)))
        ((eof-object? line) (hash-map->list cons counts))
      (for-each (lambda (word) (hash-set! counts word (1+ (hash-ref counts word 0))))
                (string-tokenize (string-upcase line))))))

(define (commoner? a b)
  (or (> (cdr a) (cdr b))
      (and (= (cdr a) (cdr b)) (string<? (car a) (car b)))))

(define (mailutils-check-message message)
  (let ((commonest (first (sort (count-words (mu-message-get-body message)) commoner?))))
    (mu-message-set-header message "X-Commonest" (format #f "~a ~a" (car commonest) (cdr commonest)))
    #t))
